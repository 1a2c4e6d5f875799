"""Reading S3 in a forked process, such as a stock DataLoader's worker.

obstore's threads don't survive a fork, and its next request would hang. So a child reads through boto3.
"""

from dataclasses import dataclass
from typing import Any, NoReturn

from botocore.exceptions import BotoCoreError, ClientError
from obstore.exceptions import GenericError

from prep.errors import PrepError


@dataclass(frozen=True)
class _Reply:
    meta: dict[str, Any]
    data: bytes

    def bytes(self) -> bytes:
        return self.data


@dataclass(frozen=True)
class ForkedStore:
    """The part of obstore's `S3Store` that reading a data set uses, with the same errors."""

    client: Any
    bucket: str

    def head(self, key: str) -> dict[str, Any]:
        return self._ask("head_object", Key=key).meta

    def get(self, key: str, options: dict[str, Any] | None = None) -> _Reply:
        span = {"Range": f"bytes={options['range'][0]}-{options['range'][1] - 1}"} if options else {}
        return self._ask("get_object", Key=key, **span)

    def _ask(self, call: str, **arguments: str) -> _Reply:
        try:
            reply = getattr(self.client, call)(Bucket=self.bucket, **arguments)
            data = reply["Body"].read() if "Body" in reply else b""
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status == 404:
                raise FileNotFoundError(arguments["Key"]) from None
            raise GenericError(f"status code: {status} <Code>{error.response['Error']['Code']}</Code>") from None
        except BotoCoreError as error:
            raise GenericError(str(error)) from None
        return _Reply({"size": reply["ContentLength"], "e_tag": reply["ETag"]}, data)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise PrepError(f"A forked process can only read files from s3://{self.bucket}. Start it with spawn.")

    list = put = delete = _refuse
