"""What results and models show of themselves, as text and in a notebook. See `lit_d2l.shown`."""

from lit_d2l.predictors.average import Predictor
from lit_d2l.report import summaries
from lit_d2l.report.notebooks import embedded
from lit_d2l.report.page import filled
from lit_d2l.selection.result import Result
from lit_d2l.selection.search.search_result import SearchResult
from lit_d2l.shown import as_html, as_text

as_text.register(Result, summaries.result_summary)
as_text.register(SearchResult, summaries.search_summary)
as_text.register(Predictor, summaries.model_summary)


@as_html.register
def _result(result: Result) -> str:
    from lit_d2l.report.run_page import run_page  # matplotlib is slow to import

    return embedded(run_page(result, command=None))


@as_html.register
def _model(model: Predictor) -> str:
    scores = model.run_scores
    tables = summaries.score_tables(scores) if scores else []
    facts, notes = summaries.model_facts(model), scores.get("notes", [])
    return embedded(filled("model.html", title="model", facts=facts, tables=tables, notes=notes))
