"""Saved models that every later version must open, each beside the figures that it gave when it was written.

`cd tests && python -m storage.fixtures` writes those of the installed version's format. Once a format is released, its
folder stays as it is; a change that cannot read it needs a new format version, and so a new folder.
"""

import json
import lzma
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import indexspan as ix

from .cases import CASES, new_rows, simulated
from .figures import figures_of

FOLDER = Path(__file__).parent / "saved"

FITS = {
    "SingleIndexRegressor": ("target ~ scale(bmi) + poly(bp, 2) + log(s5) + weight", "sls", {"linear": ["C(sex)"]}),
    "SingleIndexClassifier": ("outcome ~ bmi + bs(bp, df=4) + s5", "klein-spady", {"clusters": "age"}),
    "AverageDerivativeRegressor": ("target ~ bmi + center(s5) + C(sex)", "wade", {}),
    "ResponseReducer": ("s1 + log(s3) + s5 + s6 ~ age * C(sex) + weight", "adaptive", {}),
    "ReducedIndexRegressor": ("s3 + s5 + exp(bmi / 8) ~ age + bp + s6 + bmi", "reduced-index", {"n_components": 2}),
}


def patients():
    frame = pd.read_csv(Path(__file__).parents[2] / "examples" / "diabetes.csv")
    return frame.assign(
        weight=np.select([frame.bmi < 25, frame.bmi < 30], ["normal", "over"], "obese"),
        outcome=np.where(frame.target > 140, "worse", "better"),
    )


def fit(name):
    formula, method, options = FITS[name]
    return ix.fit(formula, patients(), method, **options)


def figures(model):
    rows = patients().iloc[:5]
    return model.predict_proba(rows) if hasattr(model, "predict_proba") else model.predict(rows)


def read_rows(folder):
    return pd.read_csv(folder / "rows.csv", encoding="utf-8")


def main():
    data = simulated()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.json")
        for name, fit_case in CASES.items():
            ix.save(fit_case(data), path)
            folder = FOLDER / f"format{json.loads(path.read_bytes())['version']}"
            folder.mkdir(exist_ok=True)
            new_rows().to_csv(folder / "rows.csv", index=False)
            figures = json.dumps(figures_of(ix.load(path), read_rows(folder)), allow_nan=False)
            (folder / f"{name}.model.xz").write_bytes(lzma.compress(path.read_bytes()))
            (folder / f"{name}.figures.xz").write_bytes(lzma.compress(figures.encode()))


if __name__ == "__main__":
    main()
