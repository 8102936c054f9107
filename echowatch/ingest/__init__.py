"""Where bytes come from (sources) and what they mean (readers)."""
