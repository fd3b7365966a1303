"""The server's status, as Prometheus reads it."""

from datetime import datetime

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from fedgym.core.types import Tree

OF_SITES = {
    "samples": "Samples that the server holds",
    "uploads": "Uploads that the server holds",
    "waiting": "Rows that waited at the site, when it last said",
    "wild": "Samples that are held back for a wild value",
    "set_aside": "Whether it contradicts the other sites, and has a model of its own",
    "mean_reward": "The mean of their rewards",
    "warnings": "Ways in which its values are far from the other sites'",
    "last_upload_timestamp_seconds": "When it last uploaded",
}


def exposition(status: dict[str, Tree], healthy: bool, refusals: int) -> bytes:
    registry = CollectorRegistry()
    Gauge("fedgym_healthy", "Whether uploads can be stored", registry=registry).set(healthy)
    Gauge("fedgym_refusals", "Requests refused since the start", registry=registry).set(refusals)
    gauges = {
        key: Gauge(f"fedgym_site_{key}", text, ["site"], registry=registry)
        for key, text in OF_SITES.items()
    }
    for name, site in status["sites"].items():
        last = site["last_upload"] and datetime.fromisoformat(site["last_upload"]).timestamp()
        values = site | {"warnings": len(site["warnings"]), "last_upload_timestamp_seconds": last}
        for key, gauge in gauges.items():
            if values[key] is not None:
                gauge.labels(name).set(values[key])
    return generate_latest(registry)
