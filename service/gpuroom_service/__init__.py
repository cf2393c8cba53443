"""The server: ingest, store, advice, metrics, notifications and the web page. Not a public API."""
