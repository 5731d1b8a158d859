"""A dataset as a table for notebooks. It comes from the manifest alone."""

from tarlake.manifests.schema import Schema, format_shape
from tarlake.markup import Html, shortened, table, tag
from tarlake.readers.views.view import View

_ROWS = 100


def _table(schema: Schema) -> Html:
    """A row for each field and metadata column."""
    rows = [
        (
            name,
            field.codec,
            field.dtype or "",
            "" if field.shape is None else format_shape(field.shape),
            ", ".join(["timed"] * field.timed + ["optional"] * field.optional),
        )
        for name, field in schema.items()
    ]
    rows += [
        (name, "metadata", column.type, "", "nullable" * column.nullable)
        for name, column in schema.metadata.items()
    ]
    shown = [[shortened(text, 200) for text in row] for row in rows[:_ROWS]]
    if len(rows) > _ROWS:
        shown.append([f"and {len(rows) - _ROWS:,} more"])
    return table(("Name", "Stored as", "Type", "Shape", ""), shown, style="text-align:left")


def notebook(view: View) -> Html:
    """With no style sheet, so that it follows the notebook's theme."""
    unit = view.kind.noun + "s" * (len(view) != 1)
    heading = tag("p", tag("b", f"Dataset of {len(view):,} {unit}"), f": {view.snapshot}")
    # These classes keep MathJax from setting a name between dollar signs as a formula.
    untouched = "tex2jax_ignore mathjax_ignore"
    return tag("div", heading, _table(view.labelled_schema), class_=untouched)
