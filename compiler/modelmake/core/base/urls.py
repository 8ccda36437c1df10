"""Takes passwords, signatures and tokens out of URLs, for the lock file, manifests, logs and messages.

What is left names a download, so two URLs may become one only if they are of the same file. A parameter that
only grants access is dropped. One that may be secret, but may also choose the file, is replaced by a hash.
"""

import re

# The patterns are compiled on first use, since most builds have no URL with a query.
_SIGNATURE = r"(.*[-_])?(sig|signature|hmac)|hdnts|__token__"
_EXPIRY = r"(.*[-_])?(e|exp|expires?|expiry|expiration|valid[-_]?(to|until))"
# What goes with a signature at S3, CloudFront, Google, Azure, Alibaba and Tencent.
_SIGNING = (
    r"x-(amz|goog|oss|xet)-.*|response-.*|q-.*|x-id|\w*access(key)?id|key-pair-id|keyname|policy"
    r"|(.*[-_])?expires?|s[eiprtv]|s(dd|es|ip|pr|rt|s|cid)|sk(e|s|t|v|oid|tid)|s[au]oid|rsc[cdelt]"
)
_CREDENTIAL = (
    r"(.*[-_])?(token|secret|password|passwd|jwt|auth|authorization)|(api|access|auth)[-_]?(key|token)"
)
_SENSITIVE = r".*(key|token|secret|pass|pwd|auth|cred|sig|code|session|ticket|verif).*"
_RANDOM_VALUE = r"(?=[A-Za-z+]*\d)[A-Za-z\d+]{16}|^[\w+/=-]{24,}$"
_HASHED = r"sha256-[0-9a-f]{16}"
_FILE_PATH = r"[^/]*//[^/]*/.*\.(?!(php|aspx?|ashx|jsp|cgi|do|action|py|pl|html?)$)[a-z]\w*"


def public_url(url: str) -> str:
    """A URL without its secrets. Any other location, and the result itself, is returned unchanged."""
    if not url[:8].lower().startswith(("http://", "https://")):
        return url
    if "@" in url:
        url = re.sub(r"^(\w+://)[^/?#]*@", r"\1", url)
    rest, mark, fragment = url.partition("#")
    address, _, query = rest.partition("?")
    if not query:
        return url
    query = "&".join(_public_parameters(query.split("&"), names_file=_matches(_FILE_PATH, address)))
    return f"{address}{'?' if query else ''}{query}{mark}{fragment}"


def without_secrets(text: str) -> str:
    """Another library's message, with each URL in it made public."""
    return re.sub(r"""https?://[^\s'"]+""", lambda found: public_url(found[0]), text)


def _public_parameters(parameters: list[str], *, names_file: bool) -> list[str]:
    """The parameters of a query to keep. Unless the path `names_file`, a token may be what chooses it."""
    pairs = [parameter.partition("=") for parameter in parameters]
    is_signed = any(_matches(_SIGNATURE, name) for name, _, _ in pairs)
    # A URL that expires is signed, whatever it calls its signature.
    hides_signature = not is_signed and any(_matches(_EXPIRY, name) for name, _, _ in pairs)
    kept = []
    for name, equals, value in pairs:
        is_signing = is_signed and (_matches(_SIGNATURE, name) or _matches(_SIGNING, name))
        if is_signing or (names_file and _matches(_CREDENTIAL, name)):
            continue
        if not equals:
            kept.append(_hashed(name) if re.search(_RANDOM_VALUE, name) else name)
        elif _may_be_secret(name, value) or (hides_signature and not _matches(_EXPIRY, name)):
            kept.append(f"{name}={_hashed(value)}")
        else:
            kept.append(f"{name}={value}")
    return kept


def _may_be_secret(name: str, value: str) -> bool:
    # A value may hold parameters of its own, after a semicolon or in a URL.
    names = [name, *re.findall(r"([\w-]+)(?:=|%3[Dd])", value)]
    is_named = any(_matches(pattern, each) for each in names for pattern in (_CREDENTIAL, _SENSITIVE))
    return is_named or re.search(_RANDOM_VALUE, value) is not None


def _hashed(value: str) -> str:
    from hashlib import sha256

    if _matches(_HASHED, value):
        return value
    return f"sha256-{sha256(value.encode(errors='backslashreplace')).hexdigest()[:16]}"


def _matches(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, text, re.IGNORECASE) is not None
