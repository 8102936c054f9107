"""echowatch: a daemon that watches radar streams and catalogues the events in them."""

import os

# ONNX Runtime otherwise reports to Microsoft. It reads this as it loads, so no later place would do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
