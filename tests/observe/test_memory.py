from tailrace.observe import memory

MB = 2**20


def budgets(root, membership, files):
    for name, content in {"membership": membership, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return list(memory.cgroup_budgets(root / "membership", root))


def test_version_2_sees_a_parents_limit_and_leaves_out_cache(tmp_path):
    files = {
        "slice/unit/memory.max": "max",
        "slice/unit/memory.high": "max",
        "slice/memory.max": 1000,
        "slice/memory.high": "max",
        "slice/memory.current": 990,
        "slice/memory.stat": "file 600\nshmem 100\nactive_file 200\ninactive_file 300",
    }
    assert budgets(tmp_path, "0::/slice/unit", files) == [(510, 1000)]


def test_version_1_in_a_container(tmp_path):
    files = {
        "memory/memory.limit_in_bytes": 1000,
        "memory/memory.usage_in_bytes": 990,
        "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 30\ntotal_active_file 10",
    }
    assert budgets(tmp_path, "4:memory:/docker/abc\n1:cpu:/\n0::/", files) == [(50, 1000)]


def test_short_is_a_share_of_a_small_limit_but_not_of_a_large_one():
    assert memory.is_short(40 * MB, 512 * MB)
    assert not memory.is_short(100 * MB, 512 * MB)
    assert not memory.is_short(5000 * MB, 256_000 * MB)


def test_a_full_cgroup_is_short_whatever_the_host_has(monkeypatch):
    monkeypatch.setattr(memory, "cgroup_budgets", lambda: [(MB, 512 * MB)])
    memory._reading.cache_clear()
    assert memory.memory_is_short()
    memory._reading.cache_clear()
