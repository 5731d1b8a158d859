"""URLs that s3fs signs, for the region that a bucket is really in.

s3fs follows a bucket to its region for its own requests, but goes on signing for the one that it began with.
"""

from typing import Any

from tarlake.storage import failures

_SIGNED_SECONDS = 900
_REGION = "x-amz-bucket-region"

_signers: dict[tuple[Any, str], Any] = {}  # for a file system and a bucket elsewhere, the one that signs


def signer(filesystem: Any, name: str) -> Any:
    return _signers.get((filesystem, name.partition("/")[0]), filesystem)


def sign(filesystem: Any, name: str) -> str:
    return str(filesystem.sign(name, expiration=_SIGNED_SECONDS))


def follow(filesystem: Any, name: str, server: str, refusal: Exception) -> None:
    """After `server` has refused a signed URL, sign for the region that it names from now on."""
    bucket = filesystem.split_path(name)[0]
    region = failures.header(refusal, _REGION) or _ask_region(filesystem, bucket)
    if region:
        _signers[filesystem, name.partition("/")[0]] = in_region(filesystem, region, server)


def in_region(filesystem: Any, region: str, server: str) -> Any:
    options = dict(filesystem.storage_options)
    options["client_kwargs"] = {**options.get("client_kwargs", {}), "region_name": region}
    if server.endswith(".amazonaws.com"):  # or botocore signs for the global host, which new regions lack
        options["config_kwargs"] = options["config_kwargs"] | {"s3": {"addressing_style": "virtual"}}
    return type(filesystem)(**options)


def _ask_region(filesystem: Any, bucket: str) -> str | None:
    try:
        answer = filesystem.call_s3("head_bucket", Bucket=bucket)
    except OSError as error:  # S3 names it even to those who may not look into the bucket
        return failures.header(error, _REGION)
    region: str | None = answer["ResponseMetadata"]["HTTPHeaders"].get(_REGION)
    return region
