import shutil
import subprocess
import sys

from prep.ops import compiled

CALLER = """
from callee import number
from compiled import compiled

@compiled
def doubled():
    return 2 * number()

print(doubled(), sum(doubled.stats.cache_hits.values()))
"""


def test_cached_code_is_used_until_a_function_that_it_calls_changes(tmp_path):
    def run(number):
        source = f"from compiled import compiled\n@compiled\ndef number():\n    return {number}\n"
        (tmp_path / "callee.py").write_text(source)
        return subprocess.check_output([sys.executable, "-B", "-c", "import caller"], cwd=tmp_path, text=True).split()

    shutil.copy(compiled.__file__, tmp_path)
    (tmp_path / "caller.py").write_text(CALLER)
    assert [run(1), run(1), run(20)] == [["2", "0"], ["2", "1"], ["40", "0"]]
