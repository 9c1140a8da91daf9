"""The columns of a revision in which text can be looked for without decoding it."""

BYTES = ("body", "key", "words")
TEXTS = ("error_message", "message_id", "correlation_id", "trace_id")
# Bodies whose text is not in their bytes: binary, compressed, UTF-16 or base64. A CloudEvent is known by
# its start, since a second pass over every body would nearly double the time.
OPAQUE = r"""
CASE WHEN body LIKE '{%%' OR body LIKE '[%%'
THEN (substr(body, 1, 256) LIKE '%%pecversion"%%' OR substr(body, 1, 24) LIKE '%%data%%')
     AND body LIKE '%%\\_base64"%%'
ELSE length(encode(substr(body, 1, 16), 'escape')) > least(length(body), 16)
     OR substr(body, 1, 3) IN ('eyJ', 'H4s') END
"""
