"""What the migration leaves alone. The files of format 1 test what it changes."""

from bayeslearn.storage.migration import _renamed_arguments


def test_a_users_own_program_called_normal_keeps_its_argument_called_family():
    program = {"arguments": {"family": [0, 0, 1], "height": [1.6, 1.7, 1.8]}}
    assert _renamed_arguments(program, "normal") == program
