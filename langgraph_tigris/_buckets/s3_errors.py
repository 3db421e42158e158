"""Why a call failed: whether another attempt may help, and what to tell the user if it cannot."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions
from botocore.parsers import ResponseParserError
from botocore.retries import standard

from langgraph_tigris._errors import ConfigurationError, NoBucketError, TigrisError, UnavailableError
from langgraph_tigris._io import requests as r

# Besides the codes that botocore's standard retries know.
_TRANSIENT = {"InternalError", "ServiceUnavailable", "OperationAborted", "ConditionalRequestConflict"}
_TRANSIENT |= {"IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch", "IDPCommunicationError"}
# The answer to a HEAD has no body, so its code is its status.
_TRANSIENT |= {"409"}
_THROTTLED = {"TooManyRequests", "KMS.ThrottlingException"}
# Tigris and MinIO send 499 when they give up on a request. As after a lost reply, a write may have landed.
_TRANSIENT_STATUSES = (408, 499)
_BAD_KEYS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId", "InvalidClientTokenId"}
_EXPIRED = {"ExpiredToken", "TokenRefreshRequired"}
WRONG_REGION = {"PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException"}
_PERMISSIONS: dict[type, str] = {
    r.Get: "s3:GetObject and s3:ListBucket",
    r.Head: "s3:GetObject and s3:ListBucket",
    r.Put: "s3:PutObject",
    r.Copy: "s3:GetObject and s3:PutObject",
    r.Delete: "s3:DeleteObject (and s3:DeleteObjectVersion, to erase)",
    r.List: "s3:ListBucket",
    r.ListVersions: "s3:ListBucketVersions",
    r.HeadBucket: "s3:ListBucket",
    r.CreateBucket: "s3:CreateBucket",
    r.DeleteBucket: "s3:DeleteBucket",
}
_ENCRYPTION = "If the bucket's policy demands encryption, set server_side_encryption and sse_kms_key_id to match it."
_OBJECT_LOCK = "If Object Lock protects that version, try again when its retention or legal hold has ended."
_CHECK_ENDPOINT = "Check that the endpoint is an S3 server's own address, without the bucket's name."


class NotS3Error(Exception):
    """The server reported success, but its answer lacks what S3 puts in one."""


class ProviderError(Exception):
    """The provider of the credentials has failed."""

    def __init__(self, original: Exception) -> None:
        super().__init__(type(original).__name__)
        self.original = original


_OF_PROVIDERS = (
    ProviderError,
    exceptions.CredentialRetrievalError,
    exceptions.TokenRetrievalError,
    exceptions.SSOError,
)
_NETWORK = (
    OSError,
    NotS3Error,
    ResponseParserError,
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
)
# Direct requests raise the errors of these libraries, as botocore does while a body is read.
# aiohttp may not be installed.
_TRANSPORTS = ("urllib3.", "aiohttp.", "http.client")


class Refusal:
    """An error that the server sent."""

    def __init__(self, error: exceptions.ClientError) -> None:
        details = error.response.get("Error", {})
        self.status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        self.code, self.key = str(details.get("Code") or self.status), details.get("Key")
        self._context = standard.RetryContext(1, parsed_response=error.response)

    @property
    def throttled(self) -> bool:
        known = standard.ThrottledRetryableChecker().is_retryable(self._context)
        return known or self.code in _THROTTLED or self.status == 429

    @property
    def transient(self) -> bool:
        known = standard.TransientRetryableChecker().is_retryable(self._context) or self.code in _TRANSIENT
        by_status = self.status in _TRANSIENT_STATUSES or (self.status >= 500 and self.status != 501)
        return known or by_status or self.throttled

    @property
    def may_lack_the_call(self) -> bool:
        """Servers do not agree on how to say that they lack a call."""
        explained = self.transient or self.code in {"NoSuchBucket", *_BAD_KEYS, *_EXPIRED, *WRONG_REGION}
        return self.status in (400, 404, 405, 501) and not explained

    def explained(self, what: str, request: r.Request[object], encrypts: bool) -> TigrisError:
        """`encrypts` says whether the request asked for server-side encryption."""
        code = self.code
        deletes_versions = isinstance(request, r.Delete) and bool(request.versions)
        if code == "NoSuchBucket":
            return NoBucketError(f"{what}: the bucket does not exist. Check its name, or create it with setup().")
        if code in _EXPIRED:
            why = f"the credentials have expired ({code}). Renew them, or use a profile or role that refreshes them."
        elif code in _BAD_KEYS:
            why = f"the credentials were rejected ({code}). Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        elif code == "RequestTimeTooSkewed":
            why = "this host's clock is too far from the server's. Synchronize it."
        elif code in WRONG_REGION or self.status == 301:
            why = f"the bucket is in another region ({code}). Pass its region_name."
        elif code == "BucketAlreadyExists":
            why = "another account has that bucket name. Choose another."
        elif deletes_versions and code == "InvalidRequest":
            why = f"the server refused it with {code!r}. {_OBJECT_LOCK}"
        elif self.status in (401, 403) or code == "AccessDenied":
            needed = _PERMISSIONS.get(type(request), "the right to read the bucket's settings")
            why = f"access was denied. Check the credentials, and that they grant {needed}."
            if deletes_versions:
                why += f" {_OBJECT_LOCK}"
            if isinstance(request, r.Put | r.Copy):
                why += f" {_ENCRYPTION}"
            if isinstance(request, r.Put | r.Copy | r.Get):
                why += " A KMS key needs kms:GenerateDataKey and kms:Decrypt."
        elif code.startswith("KMS.") or (encrypts and code in ("InvalidArgument", "InvalidRequest", "NotImplemented")):
            why = f"the server refused it with {code!r}. Check server_side_encryption, sse_kms_key_id and the KMS key."
        elif code == "400" and isinstance(request, r.Head | r.HeadBucket):
            why = "the server refused it with '400'. The credentials may have expired, or the region may be wrong."
        elif code == "NoSuchKey" or code.isdigit():
            # A server that takes the bucket's name from the endpoint reads a listing as a GET of an object.
            why = f"the answer ({code}) is not one that a bucket gives. {_CHECK_ENDPOINT}"
        else:
            why = f"the server refused it with {code!r}. Run `langgraph-tigris doctor`."
        return ConfigurationError(f"{what}: {why}")


def unwrapped(error: Exception) -> Exception:
    """botocore wraps whatever it does not know in a plain HTTPClientError, even a TypeError."""
    inner = vars(error)["kwargs"].get("error") if type(error) is exceptions.HTTPClientError else None
    return inner if isinstance(inner, Exception) else error


def is_network(error: Exception) -> bool:
    return isinstance(error, _NETWORK) or type(error).__module__.startswith(_TRANSPORTS)


@contextmanager
def asking_the_provider() -> Iterator[None]:
    """A provider of credentials can raise anything. A missing token file looks like a socket's OSError."""
    try:
        yield
    except Exception as error:
        raise ProviderError(error) from error


def of_credentials(what: str, error: Exception, operation: str = "") -> TigrisError | None:
    """The error to raise if the request could not be signed. `operation` is the request's name in S3's API."""
    is_the_providers = isinstance(error, _OF_PROVIDERS)
    if isinstance(error, ProviderError):
        error = error.original
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        found = "no credentials were" if isinstance(error, exceptions.NoCredentialsError) else "half a key pair was"
        return ConfigurationError(f"{what}: {found} found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    # A caller's own client asks STS from inside our call.
    if isinstance(error, exceptions.ClientError) and error.operation_name != operation:
        refusal = Refusal(error)
        cause, passing = f"{error.operation_name} answered {refusal.code}", refusal.transient
    elif is_the_providers:
        # botocore's one RuntimeError here is for a refresh that gave expired credentials.
        cause = "the new ones have expired too" if type(error) is RuntimeError else type(error).__name__
        passing = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
    else:
        return None
    failed = f"{what}: the credentials could not be loaded or refreshed ({cause})."
    if passing:
        return UnavailableError(f"{failed} Check that their provider can be reached, and try again.")
    return ConfigurationError(f"{failed} Sign in again, or check the AWS profile or role.")


def _is_untrusted(error: BaseException | None) -> bool:
    """botocore and urllib3 each raise an error of their own in the place of the TLS library's."""
    if error is None:
        return False
    return isinstance(error, ssl.SSLCertVerificationError) or _is_untrusted(error.__cause__ or error.__context__)


def of_settings(what: str, error: Exception) -> TigrisError | None:
    """The error to raise if the client's settings kept the request from being sent."""
    if isinstance(error, exceptions.SSLError | ssl.SSLError) and _is_untrusted(error):
        return ConfigurationError(
            f"{what}: the server's certificate is not trusted. {_CHECK_ENDPOINT} A private CA goes in AWS_CA_BUNDLE."
        )
    if isinstance(error, exceptions.BotoCoreError) and not is_network(error):
        return ConfigurationError(f"{what}: botocore raised {type(error).__name__}. Check your AWS settings.")
    return None
