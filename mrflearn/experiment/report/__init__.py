"""What a run tells people: the printed summary and report.html."""
