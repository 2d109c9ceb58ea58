"""Each number and claim on a report's page is read back and compared with the report's data. Labels are simulated."""

import copy
import importlib
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from sklearn import metrics
from typer.testing import CliRunner

import embedbank as eb
from embedbank.cli import app
from embedbank.models.learners.registry import LEARNERS
from embedbank.models.report import glossary
from embedbank.models.report.data import METRIC_NAMES
from tests.explorer.browser import chromium
from tests.models import worlds
from tests.operations.stored_format import ARCHIVES

KINDS = ["binary", "multiclass", "regression", "static"]
CHINESE = [f"{'客户在过去十二个月内通过所有渠道联系客户服务中心的' * 3}{ending}" for ending in ("次数", "时长")]
LONG_VECTOR = "what_each_customer_bought_" * 4 + "lately"
NUMBER = r"[-+]?\d[\d,]*\.?\d*(?:e[-+]\d+)?%?"


class Page(HTMLParser):
    """A page's opening sentences, and by title each section's table, other text and chart labels."""

    def __init__(self, report):
        super().__init__()
        self.rows, self.words, self.title, self.cell = {"": []}, {"": ""}, "", None
        self.html = report.to_html()
        self.feed(self.html.partition("</h1>")[2].replace("</p>", " </p>"))
        self.lead = self.words[""]

    def handle_starttag(self, tag, attributes):
        if tag == "tr":
            self.rows[self.title].append([])
        self.cell = "" if tag in ("h2", "td", "th") else self.cell

    def handle_data(self, data):
        if self.cell is None:
            self.words[self.title] += data
        else:
            self.cell += data

    def handle_endtag(self, tag):
        if tag == "h2":
            self.title = self.cell
            self.rows[self.title], self.words[self.title] = [], ""
        elif tag in ("td", "th"):
            self.rows[self.title][-1].append(self.cell)
        self.cell = None if tag in ("h2", "td", "th") else self.cell

    def __getitem__(self, start):
        """The table whose title starts so, as cells by row and column name."""
        [(header, *rows)] = [rows for title, rows in self.rows.items() if title.startswith(start)]
        return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def assert_shows(text, *values):
    """The text's numbers are these, each to within half of its last digit."""
    shown = re.findall(NUMBER, text)
    assert len(shown) == len(values), text
    for written, value in zip(shown, values, strict=True):
        digits, _, power = written.replace(",", "").rstrip("%.").partition("e")
        unit = 10.0 ** (int(power or 0) - 2 * written.endswith("%"))
        assert abs(float(digits) * unit - value) <= 0.5001 * unit / 10 ** len(digits.partition(".")[2]), text


def sentence(text, words):
    [found] = [part for part in re.split(r"(?<=\.) ", text) if words in part]
    return found


def interval(row, name):
    values = [row.get(name + bound, 0) for bound in ("", "_low", "_high")]
    return values if any(values) else []


def changed(report, **fields):
    other = copy.copy(report)
    vars(other).update(fields)
    return other


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    return eb.Store.create(tmp_path_factory.mktemp("reports") / "store")


@pytest.fixture(scope="module")
def fits(bank):
    """For each kind, the model, its labels, and the `Evaluation` that has the predictions behind its report."""
    random = np.random.default_rng(0)
    rows = worlds.only_ids(1200, 60).drop(columns="y")
    vectors = random.normal(size=(60, 2))
    bank.publish(LONG_VECTOR, np.arange(60), vectors, key="user_id", as_of="2023-01-01")
    rows[CHINESE[0]] = random.normal(size=1200)
    rows[CHINESE[1]] = np.where(random.random(1200) < 0.15, random.normal(size=1200), np.nan)
    signal = rows[CHINESE[0]] + 2 * rows[CHINESE[1]].fillna(0) + vectors[rows["user_id"], 0] + random.normal(size=1200)
    churned = np.where(signal > 1.2, "Churned", "Stayed")
    season = np.linspace(0, 2, 1200) + random.normal(0, 0.2, 1200)
    timed = {**worlds.TIMED, "embeddings": LONG_VECTOR, "ids": "user_id"}
    static = {"target": "y", "folds": 3, "ignore": ["time", "user_id"]}
    plans = {
        "binary": (rows.assign(y=churned), timed),
        "multiclass": (rows.assign(y=pd.qcut(signal, [0, 0.5, 0.8, 1], ["<b>", *CHINESE]).astype(str)), static),
        "regression": (rows.assign(warmth=season, y=1e-6 * (signal + 5 * season)), timed),
        "static": (rows.assign(y=churned), static | {"report_class": "Stayed"}),
    }
    found = {}
    fitting = importlib.import_module(
        "embedbank.models.fit"
    )  # As an attribute of its package, that name is the function.
    for kind, (labels, options) in plans.items():
        models = ["xgboost", "linear"] + ["stack"] * (kind != "multiclass")
        evaluations = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(fitting, "Evaluation", recorded(fitting.Evaluation, evaluations))
            found[kind] = bank.fit(kind, labels, models=models, **options, **worlds.QUICK), labels, evaluations[0]
    return found


def recorded(function, results):
    def call(*arguments):
        results.append(function(*arguments))
        return results[-1]

    return call


@pytest.fixture(scope="module", params=KINDS)
def shown(request, fits):
    report = fits[request.param][0].report
    return report, Page(report)


def test_every_metric_and_lift_in_the_tables_is_the_reports(shown):
    report, page = shown
    keys = {report.name_of(key): key for key in METRIC_NAMES}
    lifts = {"lift over baseline": "lift", "over target encoding": "lift_over_encoding"}
    rows = {row["model"]: row for row in [*report.rows, report.constant]}
    for title in ["Models, on", *["More metrics"] * (report.kind != "regression")]:
        assert list(page[title]) == list(rows)
        for model, cells in page[title].items():
            for name, cell in cells.items():
                assert_shows(
                    cell, *(interval(rows[model], lifts[name]) if name in lifts else [rows[model][keys[name]]])
                )
    for row in report.embeddings:
        cells = page["Embeddings"][row["embedding"]]
        assert cells.pop("verdict").startswith(row["verdict"])
        for name, cell in cells.items():
            assert_shows(cell, *interval(row, lifts[name]))
    for row in report.entities:
        name = f"{report.name_of(report.metric)}, {row['entities']} ({row['rows']:,} rows)"
        assert_shows(page["Seen and unseen"][row["model"]][name], row[report.metric])
    if report.scored_on == "validation":
        for model, folds in pd.DataFrame(report.folds).groupby("model"):
            scores, accuracy = folds[report.metric], folds["accuracy"]
            best = scores.max() if report.metric == "auc" else scores.min()
            cells = " ".join(page["Across 3 folds"][model].values())
            assert_shows(cells, scores.mean(), best, accuracy.mean(), accuracy.max())


def test_the_opening_sentences_give_the_reports_numbers(shown):
    report, page = shown
    row, constant = report[report.chosen], report.constant
    assert page.lead.startswith("This model predicts") and "'y'" in sentence(page.lead, "This model predicts")
    assert f"{report.scored:,} " in sentence(page.lead, "It was tested")
    assert report.scored_on in sentence(page.lead, "It was tested")
    assert f"The chosen model is {report.chosen}: " in page.lead
    assert_shows(sentence(page.lead, "It has ").partition("where")[0], report.score)
    assert_shows(sentence(page.lead, "The baseline"), report["baseline"][report.metric])
    if report.kind == "regression":
        assert_shows(sentence(page.lead, "off by"), row["mae"], constant["mae"])
    else:
        assert_shows(sentence(page.lead, "is right for"), row["accuracy"], constant["accuracy"])
        assert f"answering {report.classes[np.sum(report.confusion, axis=1).argmax()]!r}" in page.lead
    if report.kind == "binary":
        assert_shows(sentence(page.lead, "ranks highest"), report.top, row["top_precision"], constant["top_precision"])
        assert_shows(sentence(page.lead, "They hold"), row["top_recall"])
    for embedding in report.embeddings:
        assert_shows(sentence(page.lead, LONG_VECTOR), abs(embedding["lift_over_encoding"]))
    assert ("No embedding was among" in page.lead) == (not report.embeddings)
    assert report.to_json()["summary"] in page.lead
    assert report.to_json()["summary"].replace(" ", "") in "".join(str(report).split())


@pytest.mark.parametrize("kind", KINDS)
def test_base_rates_and_class_figures_agree_with_scikit_learn(fits, kind):
    model, _, evaluation = fits[kind]
    report, y = model.report, evaluation.y
    if kind == "regression":
        assert (report.constant["rmse"], report.confusion) == (pytest.approx(y.std()), [])
        return
    predicted = evaluation.predictions[report.chosen]
    likeliest = predicted.argmax(axis=1) if kind == "multiclass" else predicted.round()
    assert report.confusion == metrics.confusion_matrix(y, likeliest).tolist()
    assert report.constant["accuracy"] == pytest.approx(np.bincount(y).max() / len(y))
    page = Page(report)
    figures = zip(model.classes, *metrics.precision_recall_fscore_support(y, likeliest), strict=True)
    for counts, (value, precision, recall, _, rows) in zip(report.confusion, figures, strict=True):
        *cells, mistake = page["Classes"][value].values()
        assert_shows(" ".join(cells), rows, rows / len(y), precision, recall)
        assert page["Confusion"][value] == {name: str(n) for name, n in zip(model.classes, counts, strict=True)}
        wrong = {name: n for name, n in zip(model.classes, counts, strict=True) if name != value}
        assert mistake == f"{max(wrong, key=wrong.get)} ({max(wrong.values())})"
    assert "<b>" not in page.html


def test_many_classes_get_a_confusion_table_of_the_commonest(fits):
    confusion = (np.diag(np.arange(1, 31)) + 1).tolist()
    report = changed(fits["multiclass"][0].report, classes=[f"c{n}" for n in range(30)], confusion=confusion)
    page = Page(report)
    assert len(page["Classes"]) == 30 and list(page["Confusion"]) == [f"c{n}" for n in range(29, 21, -1)]
    assert (page["Confusion"]["c29"]["c29"], page["Confusion"]["c29"]["any other"]) == ("31", "22")
    assert "the 20 commonest of 30 classes" in " ".join(str(report).split())


def test_the_report_is_about_the_rarer_class_and_predictions_are_not(fits):
    model, labels, evaluation = fits["binary"]
    assert (model.classes, model.report.reported_class) == (["Churned", "Stayed"], "Churned")
    assert model.predict(labels)[labels["y"] == "Stayed"].mean() > 0.7
    assert fits["static"][0].report.reported_class == "Stayed"
    stayed = evaluation.predictions["stack"]
    for value, y, chances in (("Churned", 1 - evaluation.y, -stayed), ("Stayed", evaluation.y, stayed)):
        report = model.report.for_class(value)
        page = Page(report)
        assert f"whether 'y' is {value!r}" in page.lead
        caption = page.words["What drives the predictions"]
        assert f"raised the log-odds of {value!r}" in caption
        assert ("predict returns the chance of the other class, 'Stayed'" in caption) == (value == "Churned")
        assert report["stack"]["pr_auc"] == pytest.approx(metrics.average_precision_score(y, chances))
        assert report["stack"]["top_precision"] == pytest.approx(y[np.argsort(-chances)[: len(y) // 10]].mean())
        assert report.constant["pr_auc"] == pytest.approx(y.mean())
        assert report.curves["pr"]["stack"][-1] == pytest.approx([1, y.mean()])
        assert np.mean(report.curves["calibration"]["stack"], axis=0) == pytest.approx(y.mean(), abs=0.1)
        explained = report.explanation
        place = explained.features.index(CHINESE[0])  # High values of this column make a customer leave.
        direction = np.corrcoef(explained.data[:, place], explained.values[:, place])[0, 1]
        assert direction * (1 if value == "Churned" else -1) > 0.8
    assert model.report.for_class("Stayed").for_class("Churned").to_json() == model.report.to_json()


def test_a_multiclass_report_can_explain_one_class(fits):
    report = fits["multiclass"][0].report
    assert report.reported_class is None and len(set(report.explanation.classes)) > 1
    assert set(report.for_class("<b>").explanation.classes) == {"<b>"}
    assert "raised the logit of '<b>'" in Page(report.for_class("<b>")).words["What drives the predictions"]


def test_an_unknown_class_is_refused(bank, fits):
    model, labels, _ = fits["binary"]
    with pytest.raises(eb.InputError, match="one of Churned, Stayed"):
        model.report.for_class("churned")
    with pytest.raises(eb.InputError, match="report_class must be one of Churned, Stayed"):
        bank.fit("other", labels, target="y", report_class="Left")
    with pytest.raises(eb.InputError, match="a regression has none"):
        fits["regression"][0].report.for_class(1)


def test_the_command_line_chooses_the_class(bank, fits):
    def run(*arguments):
        return json.loads(
            CliRunner().invoke(app, ["report", "binary", *arguments, "--json", "--store", str(bank.root)]).stdout
        )

    assert (run()["reported_class"], run("--report-class", "Stayed")["reported_class"]) == ("Churned", "Stayed")
    assert [one["value"] for one in run()["per_class"]] == ["Churned", "Stayed"]


@pytest.mark.parametrize("kind", ["binary", "regression", "static"])
def test_the_scored_weights_give_the_stacks_predictions(fits, kind):
    """The stack's margins are fitted to its members' on each scored fold, which recovers the weights."""
    model, _, evaluation = fits[kind]
    report = model.report
    link = (lambda values: 1e6 * values) if kind == "regression" else (lambda p: np.log(p / (1 - p)))
    ends = np.cumsum([len(fold.test) for fold in evaluation.splits.scored])
    for weights, rows in zip(report.scored_weights, np.split(np.arange(ends[-1]), ends[:-1]), strict=True):
        members = [link(evaluation.predictions[name][rows]) for name in weights]
        stack = link(evaluation.predictions["stack"][rows])
        solved = np.linalg.lstsq(np.column_stack([*members, np.ones(len(rows))]), stack)[0]
        assert solved[:-1] == pytest.approx(list(weights.values()), abs=1e-3)
    assert report.weights not in report.scored_weights
    table = Page(report)["How the model was chosen"]
    for title, stacks in (("weight when scored", report.scored_weights), ("weight as saved", [report.weights])):
        frame = pd.DataFrame(stacks).fillna(0)
        for name, column in frame.assign(stack=frame.sum(axis=1)).items():
            assert_shows(table[name][title], column.mean(), *([column.min(), column.max()] * (len(stacks) > 1)))


def test_the_training_charts_and_the_tables_agree_under_each_label(shown):
    report, page = shown
    label = "tuning RMSE" if report.kind == "regression" else "tuning log loss"
    assert f"ridge penalty{label}" in page.words["Training"]
    for name, points in report.curves["training"].items():
        cells = page["How the model was chosen"][name]
        assert report[name]["tuning"] in [loss for _, loss in points]
        assert_shows(cells[label], report[name]["tuning"])
        if report.scored_on == "hold-out":
            assert_shows(cells[f"validation {report.name_of(report.metric)}"], report[name]["validation"])


def test_the_reason_for_the_choice_is_true(shown):
    report, page = shown
    reason = page.words["How the model was chosen"]
    if report.chosen == "stack":
        assert "saved whenever it is among the models" in reason and "multipliers, not shares" in reason
    else:
        assert f"{report.chosen} was saved because it had the lowest tuning loss among xgboost, linear" in reason
        assert report.chosen == min(report.candidates, key=lambda name: report[name]["tuning"])
    best = (max if report.metric == "auc" else min)(report.rows, key=lambda row: row[report.metric])
    assert (report.rival is None) == (best[report.metric] == report.score) == ("scored better" not in reason)
    if report.rival:
        assert_shows(sentence(reason, f"{best['model']} scored better"), *interval(report.rival, "lift"))
        gap = abs(best[report.metric] - report.score)
        assert report.rival["lift"] == pytest.approx(gap if report.metric == "auc" else gap / report.score, rel=1e-3)
    assert f"refitted on all {report.labels:,} labels" in reason
    assert list(page["What the models are"]) == [row["model"] for row in report.rows]


def test_every_learner_is_explained():
    assert set(glossary.MODELS) == {*LEARNERS, "stack"}


@pytest.mark.parametrize(
    ("low", "high", "against_baseline", "against_rival"),
    [
        (0.01, 0.03, "is better, by more than chance", "beyond chance. To save it instead"),
        (-0.01, 0.03, "not clearly better or worse", "That may be chance"),
        (-0.03, -0.01, "is worse, by more than chance", "That may be chance"),
    ],
)
def test_each_verdict_on_a_model_follows_its_interval(fits, low, high, against_baseline, against_rival):
    report = fits["binary"][0].report
    lift = {"lift": (low + high) / 2, "lift_low": low, "lift_high": high}
    page = Page(changed(report, rows=[row | lift for row in report.rows], rival={"model": "linear", **lift}))
    assert against_baseline in page.lead and against_rival in page.words["How the model was chosen"]


def test_a_lone_baseline_claims_no_gain(fits):
    page = Page(changed(fits["static"][0].report, chosen="baseline", candidates=["baseline"]))
    assert "no different from the baseline" in page.lead
    assert "it was the only candidate" in page.words["How the model was chosen"]


@pytest.mark.parametrize(("kind", "gain", "loss"), [("binary", "raises", "lowers"), ("regression", "lowers", "raises")])
def test_each_verdict_on_an_embedding_reaches_the_opening_and_the_table(fits, kind, gain, loss):
    """test_verdicts.py checks that each is given when it should be."""
    report = fits[kind][0].report
    cases = [
        ("worth it", 0.02, f"is worth it: by itself it {gain}"),
        ("may be chance", 0.01, f"that may be chance: by itself it {gain}"),
        ("worth it together", 0.001, f"only together with the others: by itself it {gain}"),
        ("not worth its cost", -0.01, f"is not worth its cost: by itself it {loss}"),
    ]
    rows = [
        report.embeddings[0] | {"embedding": verdict, "verdict": verdict, "lift": 0.0, "lift_over_encoding": lift}
        for verdict, lift, _ in cases
    ]
    for row, (verdict, _, words) in zip(rows, cases, strict=True):
        page = Page(changed(report, embeddings=[row]))
        assert words in page.lead and page["Embeddings"][verdict]["verdict"] == verdict
    assert "No other of the 4 embeddings is worth its cost" in Page(changed(report, embeddings=rows)).lead
    assert "judges all 8" in Page(changed(report, embeddings=rows * 2)).lead


def test_the_terms_and_the_shap_values_add_up_to_the_prediction(shown):
    report, page = shown
    explained = report.explanation
    close = pytest.approx(explained.margin, abs=1e-4 * explained.margin.std())
    assert sum(explained.terms.values()) == close and explained.base + explained.values.sum(axis=1) == close
    terms = page["What a prediction is made of"]
    assert set(terms) == {"constant", *report.weights, *["seasons"] * bool(report.seasonal), "total"}
    assert bool(report.seasonal) == (report.kind == "regression")
    for name, values in (explained.terms | {"total": explained.margin}).items():
        assert_shows(f"{terms[name]['mean']} {terms[name]['standard deviation']}", values.mean(), values.std())
    for name, values in zip(explained.features, explained.values.T, strict=True):
        label = f"{name} embedding" if name == LONG_VECTOR else name
        assert_shows(page["What drives"][label]["mean size"], np.abs(values).mean())
    assert explained.embeddings == [row["embedding"] for row in report.embeddings]
    if report.embeddings:
        sizes = explained.to_pandas()[explained.features].abs().mean()
        share = sentence(page.words["What drives the predictions"], "Embeddings make up")
        assert_shows(share, sizes[LONG_VECTOR] / sizes.sum())


def test_a_mostly_empty_column_uses_the_whole_range_of_colours(fits):
    report = fits["binary"][0].report
    row = Page(report).html.partition(f"{CHINESE[1]}</bdi>")[2].partition("</tr>")[0]
    reds = [int(red) for red in re.findall(r'fill="rgb\((\d+)', row)]
    values = report.explanation.data[:, report.explanation.features.index(CHINESE[1])]
    assert len(reds) == np.isfinite(values).sum() < len(values) / 4
    assert (min(reds), max(reds), np.mean(reds)) == (30, 230, pytest.approx(130, abs=1))


@pytest.mark.parametrize(
    ("factor", "form"), [(30, r"0\.\d{8}"), (1e-6, r"\d\.\d{3}e-\d\d"), (1e12, r"\d{1,3}(,\d{3})+")]
)
def test_errors_of_any_size_keep_their_digits_in_one_format(fits, factor, form):
    model = fits["regression"][0]
    assert_shows(repr(model).partition("rmse")[2], model.report.score)
    assert "0.0000>" not in repr(model)

    def scaled(row):
        return row | {name: factor * row[name] for name in ("rmse", "mae", "validation", "tuning") if name in row}

    report = model.report
    curves = {name: factor * np.array(line) for name, line in report.curves["calibration"].items()}
    rows = {"rows": list(map(scaled, report.rows)), "constant": scaled(report.constant)}
    page = Page(changed(report, **rows, curves=report.curves | {"calibration": curves}))
    cells = [row[name] for row in page["Models, on"].values() for name in ("RMSE", "MAE")]
    cells += [row["validation RMSE"] for row in page["How the model was chosen"].values()]
    assert all(re.fullmatch(form, cell) and float(cell.replace(",", "")) for cell in cells)
    assert "e+0" not in page.words["Curves"].replace("0e+00", "")
    assert ("e-" in page.words["Curves"]) == ("e-" in cells[0])


def test_a_narrow_terminal_cuts_no_name(fits):
    console = Console(width=80)
    with console.capture() as printed:
        console.print(fits["binary"][0].report, fits["multiclass"][0].report)
    assert "…" not in printed.get()


@pytest.mark.parametrize("number", [1, 2])
def test_reports_of_older_formats_render_and_claim_nothing_unrecorded(tmp_path, number):
    shutil.unpack_archive(ARCHIVES / f"format-{number}.zip", tmp_path)
    store = eb.Store(tmp_path / "store")
    for listed in store.models():
        model = store.model(listed["model"])
        page = Page(model.report)
        assert_shows(sentence(page.lead, "It has ").partition("where")[0], listed["score"])
        assert "constant guess" not in page.html and "weight when scored" not in page.html
        assert model.ref in str(model.report) and json.dumps(model.report.to_json())
    old = store.model("churn")
    assert old.report.reported_class == old.classes[1]
    with pytest.raises(eb.InputError, match="Fit it again"):
        old.report.for_class(old.classes[0])


FIND_HIDDEN = """
const edge = document.documentElement.clientWidth;
return [...document.querySelectorAll('td, th, p, text, .legend span')].filter(node => {
  const range = document.createRange();
  range.selectNodeContents(node);
  const box = (node.closest('td, th, p, figure') ?? node).getBoundingClientRect();
  const text = range.getBoundingClientRect();
  return text.width && (text.right > Math.min(edge, box.right) + 1 || text.left < Math.max(0, box.left) - 1);
}).map(node => node.textContent);
"""


def test_in_a_browser_and_in_print_names_verdicts_and_legends_are_whole(fits, tmp_path):
    with chromium(tmp_path) as browser:
        for media, width in (("screen", 1200), ("print", 700)):  # A4 is 718 pixels wide inside 1 cm margins.
            size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
            dark = [{"name": "prefers-color-scheme", "value": "dark"}]
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media, "features": dark})
            for kind in ("multiclass", "regression", "binary"):
                browser.get(fits[kind][0].report.save(tmp_path / f"{kind}.html").as_uri())
                assert browser.execute_script(FIND_HIDDEN) == []
                names = [name.text for name in browser.find_elements("css selector", ".shap bdi")]
                assert names == fits[kind][0].report.explanation.features and set(CHINESE) <= set(names)

        assert browser.find_element("tag name", "body").value_of_css_property("color") == "rgba(28, 32, 38, 1)"
        assert browser.find_element("xpath", "//th[.='verdict']").is_displayed()
        for figure in browser.find_elements("tag name", "figure"):  # Fills are printed, unlike backgrounds.
            lines = [line.value_of_css_property("stroke") for line in figure.find_elements("tag name", "polyline")]
            keys = [key.value_of_css_property("fill") for key in figure.find_elements("css selector", ".legend rect")]
            assert keys == lines and len(set(keys)) == len(keys) > 0
