"""A claim's secret and id follow from a random key that its launch chooses.

So a request that is sent again finds its own claim, and a claim has the same id in its file and on the server,
whichever of the two granted it.
"""

KEY_HEADER = "Idempotency-Key"


def secret_of_key(key: str) -> str:
    return f"gpr_claim_{_digest(f'secret {key}')[:40]}"


def id_of_secret(secret: str) -> str:
    return _digest(f"id {secret}")[:16]


def _digest(text: str) -> str:
    import hashlib  # Imported late, because it loads OpenSSL, and `pick` does not need it if a server answers.

    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
