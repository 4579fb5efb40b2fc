from html.parser import HTMLParser

import numpy as np
import pytest

from indexspan.inference.estimates import Estimates
from indexspan.present.summary import Summary, Table


class Page(HTMLParser):
    """The tags and the pieces of text that an HTML parser finds."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture
def parse():
    return Page


@pytest.fixture(autouse=True)
def _terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


@pytest.fixture
def names():
    return (
        *("나이", "체질량 지수", "<script>", "a_b$%&", "=1+1", "a|b", "$x^{$", "_hidden_", "[a](b)", "*star*"),
        *("back\\slash", "# one", "1. two", "- three", "~~a~~", "`tick`", "&amp;", "a--b", 'say "σ₀²"'),
    )


@pytest.fixture
def summary(names):
    estimate = np.linspace(-1, 2, len(names))
    table = Table.of_estimates("coef", "Effects on <b>y</b>", Estimates(names, estimate, np.abs(estimate) / 3))
    record = {"method": "sls", "n_rows": np.int64(442), "coef": dict(zip(names, estimate, strict=True))}
    return Summary("Fit of <i>y</i>", {"Formula": "y ~ <u> + $b$"}, [table], names, ["Mind <em>this</em>."], record)
