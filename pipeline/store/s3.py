"""boto3's client, and which of its errors may pass. boto3 is imported late, as a local run needs none of it."""

from functools import cache
from typing import Any

CONNECT_SECONDS = 5
READ_SECONDS = 30
IMPATIENT_READ_SECONDS = 5

# These come with a status below 500.
PASSING_STATUSES = (408, 429)
PASSING_CODES = ("RequestTimeout", "IncompleteBody", "OperationAborted", "SlowDown", "Throttling")
NOT_IMPLEMENTED = 501


@cache
def client(impatient: bool) -> Any:
    """A patient client retries as the user has told boto3 to, by AWS_MAX_ATTEMPTS or ~/.aws/config."""
    import boto3
    from botocore.config import Config

    config = Config(connect_timeout=CONNECT_SECONDS, read_timeout=READ_SECONDS)
    if impatient:
        config = config.merge(Config(read_timeout=IMPATIENT_READ_SECONDS, retries={"total_max_attempts": 1}))
    return boto3.Session().client("s3", config=config)


def failures() -> tuple[type[Exception], ...]:
    """What a request can raise. botocore lets some errors of urllib3 through while a body is read."""
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError
    from urllib3.exceptions import HTTPError

    return Boto3Error, BotoCoreError, ClientError, HTTPError


def error_code(error: BaseException) -> str | None:
    from botocore.exceptions import ClientError

    return error.response["Error"].get("Code") if isinstance(error, ClientError) else None


def may_pass(error: BaseException) -> bool:
    """Whether the network or the server failed, and not the request: a refusal would only be repeated."""
    from boto3.exceptions import RetriesExceededError, S3UploadFailedError
    from botocore import exceptions
    from urllib3.exceptions import HTTPError

    if isinstance(error, S3UploadFailedError) and error.__context__:
        return may_pass(error.__context__)
    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        server_failed = status >= 500 and status != NOT_IMPLEMENTED
        return server_failed or status in PASSING_STATUSES or error_code(error) in PASSING_CODES
    broken_transfers = (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
        exceptions.FlexibleChecksumError,
        exceptions.CredentialRetrievalError,
        RetriesExceededError,
        HTTPError,
    )
    return isinstance(error, broken_transfers)
