import bayeslearn as bl
from tests.plots.fitted import (
    ODD,
    drawn_words,
    table,
)


def test_a_selection_shows_its_inclusion_probabilities():
    selection = bl.select(bl.Linear(f"y ~ z + `{ODD}` + g"), table().rename(columns={"x": ODD}))
    figure = selection.plot()
    assert ODD in drawn_words(figure)
    (axes,) = figure.axes
    rows = zip(axes.get_yticklabels(), axes.patches, strict=True)
    assert {name.get_text(): bar.get_width() for name, bar in rows} == dict(selection.inclusion)
