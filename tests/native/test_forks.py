from tests.support.runtime import output_of

AMID_WORK = """
import os, signal, threading, time
from ulna.native import forks

inside, together, done = set(), threading.Barrier(4, timeout=60), threading.Event()

def keep_working(number):
    with forks.postponed():
        together.wait()
    while not done.is_set():
        with forks.postponed():
            inside.add(number)
            time.sleep(0.003)
            inside.remove(number)

def child():
    signal.alarm(60)
    thread = threading.Thread(target=forks.postponed)
    thread.start()
    thread.join()
    os._exit(len(inside))

for number in range(3):
    threading.Thread(target=keep_working, args=[number]).start()
together.wait()
for _ in range(5):
    time.sleep(0.01)
    os.fork() or child()
    print(os.wait()[1])
done.set()
with forks.postponed():
    os.fork() or child()
print(os.wait()[1])
"""


def test_a_fork_waits_for_other_threads_which_do_not_wait_for_each_other():
    assert output_of(AMID_WORK) == ["0"] * 6


DRAWS = """
import os, pickle, ulna
from tests.support.onnx import Net
from tests.support.tflite import Model, op

def draw(model):
    print("".join(each.tobytes().hex() for each in model.run({}).values()), flush=True)

unseeded, seeded = Net(), Net()
for content in (
    unseeded.build(y=unseeded.RandomNormal(shape=[8])),
    Model(op("RANDOM_UNIFORM", [8], dtype="float32")).content,
    seeded.build(y=seeded.RandomUniform(shape=[8], seed=0.0)),
):
    model = ulna.load(content, backends=["CpuRef"])
    for _ in range(2):
        if not os.fork():
            draw(model)
            os._exit(0)
        os.wait()
    draw(model)
    draw(pickle.loads(pickle.dumps(model)))
"""


def test_workers_and_copies_draw_their_own_numbers_unless_there_is_a_seed():
    draws = output_of(DRAWS)
    assert [len(set(draws[first : first + 4])) for first in (0, 4, 8)] == [4, 4, 1]
