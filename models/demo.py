"""`make demo`: fit both Pima regressions, compare them, and draw the comparison."""

from pathlib import Path

import bayeslearn as bl
from models import pima


def main(figure=Path("build/demo.png")):
    table = pima.load()
    fits = {
        "small": bl.fit(pima.small, table, method="nuts", seed=1),
        "large": bl.fit(pima.large, table, method="nuts", seed=2),
    }
    comparison = bl.compare(fits)
    print(*fits.values(), comparison, bl.bayes_factor(*fits.values()), sep="\n\n")
    figure.parent.mkdir(exist_ok=True)
    comparison.plot().savefig(figure, dpi=150)
    print(f"Wrote {figure}")


if __name__ == "__main__":
    main()
