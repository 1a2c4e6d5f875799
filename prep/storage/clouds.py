"""The object stores that prep can reach, with what each serves and charges."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cloud:
    scheme: str
    name: str
    vendor: str
    """Whose credentials it takes."""
    connection: str
    """The module and the class of its `Connection`, which are imported on first use."""
    settings: tuple[str, ...]
    """How the names of the environment variables that set up a connection begin."""
    requests_per_second: int
    """The reads that it serves before it has scaled up."""
    thousand_gets: float
    """In dollars, as are the next two. They are about the list prices of standard storage in a US region."""
    thousand_puts: float
    gb_month: float


S3 = Cloud("s3", "S3", "AWS", "s3:S3Connection", ("AWS_",), 5500, 0.0004, 0.005, 0.023)
GCS = Cloud(
    "gs",
    "GCS",
    "Google Cloud",
    "gcs:GcsConnection",
    ("GOOGLE_", "CLOUDSDK_", "STORAGE_EMULATOR_HOST"),
    5000,
    0.0004,
    0.005,
    0.020,
)
AZURE = Cloud("az", "Azure", "Azure", "azure:AzureConnection", ("AZURE_",), 20_000, 0.0004, 0.005, 0.0208)

CLOUDS = {cloud.scheme: cloud for cloud in (S3, GCS, AZURE)}


def cloud_of(*uris: str) -> Cloud:
    """The store of the first URI that is in one. S3 stands in when all are local."""
    return next((CLOUDS[scheme] for uri in uris if (scheme := uri.partition("://")[0]) in CLOUDS), S3)
