"""The MySQL and MariaDB target."""
