"""The DMS API: its protocol, and one module of calls for each kind of resource."""
