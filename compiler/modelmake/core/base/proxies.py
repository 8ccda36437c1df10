"""Chooses the proxy for a URL, from HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY.

Only the variables count. On macOS `urllib.request.getproxies` would also ask the system's settings, through
a framework that aborts a forked process.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib import request

from urllib3.util import parse_url


def proxy_for(url: str) -> str | None:
    """The URL of the proxy to go through, or None to connect directly."""
    parts, proxies = parse_url(url), request.getproxies_environment()
    proxy = proxies.get(parts.scheme or "") or proxies.get("all")
    if not proxy or request.proxy_bypass_environment(parts.netloc or "", proxies):  # type: ignore[attr-defined]
        return None
    if any(_is_in_network(parts.host or "", entry) for entry in proxies.get("no", "").split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_in_network(host: str, network: str) -> bool:
    """Whether `host` is an address in a range such as 10.0.0.0/8, which urllib does not read in NO_PROXY."""
    with suppress(ValueError):
        return ip_address(host.strip("[]")) in ip_network(network.strip(), strict=False)
    return False
