"""Long and deep programs. Some of these never end where the compiler's work is exponential."""

from tests.backend.harness import assert_agrees, scheduled


def program(body, type="i32[6, 35, 11]"):
    return f"""
        h2d_stream x: {type}
        d2h_stream y: {type}
        graph main {{
          x = host_load(x)
          {body}
          host_store(y, x)
        }}
    """


def test_a_long_chain():
    assert_agrees(program("x <- x * 3 + 1\n" * 1000))


def test_deeply_nested_blocks():
    headers = ["repeat(2) {", *["if (x < 140) {"] * 149]
    body = "".join(f"{each}\nx <- x + 1\n" for each in headers) + "}\n" * 150
    assert_agrees(program(body, "i32[]"))


def test_a_chain_of_views_that_do_not_collapse():
    assert_agrees(program("x <- reshape(transpose(x, [2, 1, 0]), [6, 35, 11])\n" * 30))


def test_a_chain_of_gathers():
    assert_agrees(program("x <- take(x, x)\n" * 30, "i32[200]"))


def test_counters_and_transfers_reach_every_part_of_a_long_entry():
    def text(count):
        steps = "x <- flip(x) + host_load(x) * k\n" * count
        return program(f"repeat(2) as k {{\n{steps}}}", "i32[20000]")

    def longest_function(count):
        return max(len(list(each.body.walk())) for each in scheduled(text(count)).functions)

    assert_agrees(text(60), runs=1)
    assert longest_function(240) < 2 * longest_function(60)


def test_a_chain_of_views_into_a_deep_product():
    views = "".join(f"a{n + 1} = transpose(flip(a{n}, 0))\n" for n in range(600))
    assert_agrees(f"""
        h2d_stream a: f32[4, 4096]
        h2d_stream b: f32[4096, 4]
        d2h_stream y: f32[4, 4]
        graph main {{
          a0 = host_load(a)
          {views}
          host_store(y, a600 @ host_load(b))
        }}
    """)


def test_a_chain_of_choices_that_share_their_operands():
    steps = "\n".join(f"x <- where(c > {n % 7 - 3}, x, -x)" for n in range(30))
    assert_agrees(f"""h2d_stream c: bf16[40]
        d2h_stream y: bf16[40]
        graph main {{
          c = host_load(c)
          x = cast(c, f32)
          {steps}
          host_store(y, cast(x, bf16))
        }}""")
