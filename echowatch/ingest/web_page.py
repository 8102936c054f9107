"""Recognising the HTML that servers send in place of data."""

import re

_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|title|p\b|h1|\?xml|!--)", re.IGNORECASE)


def is_web_page(data: bytes) -> bool:
    return _MARKUP.match(data[:1024]) is not None
