"""The words under a record's `kind` key, which tell apart the records that may stand in one place."""

from dataclasses import fields

from indexspan.inputs.expressions import Call, Constant, Transform, Variable

_KINDS = {Variable: "column", Constant: "constant", Call: "function", Transform: "transform"}


def kind_of(record: type) -> str | None:
    """The word from the table or from the class variable `kind`. A record that is in no union needs neither."""
    if any(field.name == "kind" for field in fields(record)):
        return None
    return _KINDS.get(record, getattr(record, "kind", None))
