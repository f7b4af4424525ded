"""Error analysis, from raters' notes to a calibrated judge."""
