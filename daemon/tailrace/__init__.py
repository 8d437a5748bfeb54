"""Tailrace loads a MySQL database, then keeps a target in sync from its binlog."""
