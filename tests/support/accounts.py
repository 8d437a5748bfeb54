"""The throwaway servers' logins, and the settings that keep AWS clients on loopback."""

import os

HOST = "127.0.0.1"
ADMIN_PASSWORD = "admin-pw-3f9c1e"
# Distinctive, so that a test can search logs and state files for them.
SOURCE_USER, SOURCE_PASSWORD = "tailrace", "source-pw-7d41b9"
TARGET_USER, TARGET_PASSWORD = "loader", "target-pw-c2e85a"
S3_ACCESS_KEY, S3_SECRET_KEY = "tailrace-test", "s3-secret-91b6f0"
SECRETS = (SOURCE_PASSWORD, TARGET_PASSWORD, S3_SECRET_KEY)
KMS_KEY_ID = "tailrace-test-key"
REGION = "us-east-1"

SOURCE_GRANTS = "SELECT, PROCESS, RELOAD, LOCK TABLES, REPLICATION CLIENT, REPLICATION SLAVE"


def aws_environment(endpoint=f"http://{HOST}:9"):
    """Variables that keep every AWS client on loopback, away from the user's own account."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": S3_ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET_KEY,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def isolate_aws():
    """Replace this process's AWS settings, and so those of its children."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(aws_environment())
