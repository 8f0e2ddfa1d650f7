import json

import boto3
from botocore.config import Config

from infra.services import BUCKET, Services

PREFIXES = ("store", "out", "mlflow", "swept")
OWNER = ("owner", "the-secret-of-a-test-bucket")


class LimitedServices(Services):
    """What `make up` starts, but its S3 keys have only the rights that docs/cluster.md lists, on a few prefixes.

    So every test on them also shows that training and tuning need no more.
    """

    def start_s3(self, environment, *flags):
        keys = (environment["AWS_ACCESS_KEY_ID"], environment["AWS_SECRET_ACCESS_KEY"])
        rights = [f"{action}:{BUCKET}/{prefix}/*" for action in ("Read", "Write", "List") for prefix in PREFIXES]
        users = [("owner", OWNER, ["Admin", "Read", "Write", "List"]), ("limited", keys, rights)]
        identities = [
            {"name": name, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
            for name, (key, secret), actions in users
        ]
        (self.folder / "users.json").write_text(json.dumps({"identities": identities}))
        # SeaweedFS would make an owner of the keys in its environment.
        plain = {name: value for name, value in environment.items() if not name.startswith("AWS_")}
        super().start_s3(plain, f"-s3.config={self.folder / 'users.json'}", *flags)

    def s3_client(self):
        config = Config(retries={"total_max_attempts": 1}, read_timeout=10)
        return boto3.Session(*OWNER, region_name="us-east-1").client("s3", endpoint_url=self.url("s3"), config=config)
