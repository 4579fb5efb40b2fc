"""Reading the values of format 1, in which a record was `{"type": its class's name, "fields": {...}}`."""

from typing import Any

from indexspan.numerics.arrays import Floats
from indexspan.storage.codec import decode

Record = dict[str, Any]

# Only among a formula's expressions did the class's name say more than the record's place does.
_KINDS = {"Variable": "column", "Constant": "constant", "Call": "function", "Transform": "transform"}


def unpack(data: Any, where: str) -> Any:
    """The value without class names, and with its arrays as NumPy's. `codec.encode` makes JSON of it again."""
    match data:
        case {"type": "array" | "float"}:
            return decode(data, Floats | float, where)
        case {"type": str(name), "fields": dict(parts)}:
            return unpack({"kind": _KINDS[name]} | parts if name in _KINDS else parts, where)
        case dict():
            return {key: unpack(part, f"{where}.{key}") for key, part in data.items()}
        case list():
            return [unpack(item, where) for item in data]
    return data
