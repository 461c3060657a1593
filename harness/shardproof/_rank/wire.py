"""Messages between the driver and its workers: JSON, one a line, with bytes in base64."""

from __future__ import annotations

import base64
import json
from typing import Any


def encode(message: Any) -> bytes:
    return json.dumps(message, default=_wrap_bytes).encode() + b"\n"


def decode(line: bytes) -> Any:
    return json.loads(line, object_hook=_unwrap_bytes)


def _wrap_bytes(value: bytes) -> dict[str, str]:
    return {"": base64.b64encode(value).decode()}


def _unwrap_bytes(fields: dict[str, Any]) -> Any:
    # No table may have an empty name, so this key cannot be a user's.
    return base64.b64decode(fields[""]) if "" in fields else fields
