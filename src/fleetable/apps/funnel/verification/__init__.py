"""The verifier gets the shortlist without its scores, and returns verdicts by a sheet or over HTTP."""
