"""HTML reports that open offline. Altair and Jinja are loaded only when one is made."""
