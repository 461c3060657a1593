"""table 'user': 1 of 2 rows missing (restore, 1→1 ranks)

Run it with a Python that has the system installed. It works in a temporary folder.
The status is 1 if the bug shows, 0 if it does not, and 2 if something else goes wrong.
"""

MODEL = {'tables': [{'name': 'user', 'key_dtype': 'int64', 'dtype': 'float32', 'dim': 2, 'rows': None}],
 'optimizer': 'adam',
 'options': {}}
ENVIRONMENT = {'OMP_NUM_THREADS': '1',
 'OMPI_ALLOW_RUN_AS_ROOT': '1',
 'OMPI_ALLOW_RUN_AS_ROOT_CONFIRM': '1',
 'OMPI_MCA_rmaps_base_oversubscribe': '1',
 'OMPI_MCA_hwloc_base_binding_policy': 'none',
 'OMPI_MCA_orte_execute_quiet': '1',
 'OMPI_MCA_pml': 'ob1',
 'OMPI_MCA_btl': 'self,vader',
 'OMPI_MCA_oob_tcp_if_include': 'lo',
 'OMPI_MCA_mpi_yield_when_idle': '1',
 'OMPI_MCA_odls_base_sigkill_timeout': '0'}
LAUNCHER = ['mpirun']
SECONDS = 120

def reproduce():
    new_folder()

    job = Job(1)
    job.build(model=MODEL, salt=0, ranks=1)
    job.insert(table='user', keys=[-1, 2], rows=bytes.fromhex('17fd6d3f6ff8213f5bde0f3f96fd44bf'))
    job.train(batch={'user': [-1, 2]})
    state_1 = job.state()
    job.save(prefix='checkpoints/ckpt', save_path='', keep=2)
    job.leave()

    job = Job(1)
    job.build(model=MODEL, salt=1, ranks=1)
    job.build_slots()
    job.restore(checkpoint='checkpoints/ckpt', save_path='')
    actual = job.state()
    expect_state(actual, [state_1], parts=[('user', None), ('user', 'm'), ('user', 'v')])

# ---- Starting ranks, calling them all at once, and comparing what they hold ----

import os
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.connection import wait
from pathlib import Path
SCRIPT = os.path.abspath(__file__)
jobs = []

class Bug(Exception):
    pass

class Raised(Exception):
    pass

class Job:
    def __init__(self, size, python=sys.executable):
        end_jobs()
        jobs.append(self)
        self.address = f'{tempfile.mkdtemp()}/driver'
        self.listener = socket.create_server(self.address, family=socket.AF_UNIX)
        command = [python, SCRIPT, '--rank', self.address]
        variables = {k: v for k, v in {**os.environ, **ENVIRONMENT}.items() if v is not None}
        variables.update(SHARDPROOF_RANKS=str(size), SHARDPROOF_PEERS=f'{self.address}.peers')
        commands = [[*LAUNCHER, '-n', str(size), *command]] if LAUNCHER else [command] * size
        self.children = [subprocess.Popen(each, env={**variables, 'SHARDPROOF_RANK': str(rank)}, stdout=sys.stderr) for rank, each in enumerate(commands)]
        self.pids = []
        joined = {}
        while len(joined) < size:
            if wait([self.listener], 1):
                connection = Connection(self.listener.accept()[0].detach())
                rank, pid = connection.recv()
                joined[rank] = connection
                self.pids.append(pid)
            elif any((child.poll() is not None for child in self.children)):
                raise RuntimeError('a rank ended as it started')
        self.ranks = [joined[rank] for rank in range(size)]

    def __getattr__(self, method):
        return lambda **arguments: self.each(method, [arguments] * len(self.ranks))

    def each(self, method, arguments):
        for rank, own in zip(self.ranks, arguments):
            rank.send((method, own))
        results = {}
        while len(results) < len(self.ranks):
            ready = wait([rank for rank in self.ranks if rank not in results], SECONDS)
            expect(ready, f'{method} hangs')
            results[ready[0]] = reply(ready[0])
        return [results[rank] for rank in self.ranks]

    def state(self):
        state = {}
        for rank, shard in enumerate((x for shards in self.export() for x in shards)):
            for table in shard['tables']:
                rows = state.setdefault((table['table'], table['slot']), {})
                for key, row in zip(table['keys'], split(table['rows'], len(table['keys']))):
                    rows.setdefault(key, []).append((rank, row))
            for each in shard['replicas']:
                state.setdefault(each['name'], {None: []})[None].append((rank, each['value']))
        return state

def reply(rank):
    try:
        error, result = rank.recv()
    except (EOFError, ConnectionError):
        raise Bug('a rank died') from None
    if error:
        raise (Raised if error == 'system' else RuntimeError)(result)
    return result

def end_jobs():
    while jobs:
        job = vars(jobs.pop())
        for pid in job.get('pids', []):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for child in job.get('children', []):
            child.terminate()
            child.wait()

def split(rows, count):
    return [rows[at * len(rows) // count:(at + 1) * len(rows) // count] for at in range(count)]

def expect(condition, problem):
    if not condition:
        raise Bug(problem)

def differences(actual, expected, parts):
    for part in parts:
        found, wanted = (actual.get(part, {}), expected.get(part, {}))
        if part not in actual and part in expected:
            yield f'{part!r} does not exist'
        for key in {**wanted, **found}:
            have, want = ([row.hex() for _, row in x.get(key, [])] for x in (found, wanted))
            if not have or not set(have) <= set(want) or (key is not None and have[1:]):
                yield f'{part!r}, key {key!r}: the bytes are {have}, but should be {want}'

def expect_state(actual, one_of, parts=None):
    problems = min((list(differences(actual, x, parts or list(x))) for x in one_of), key=len)
    expect(not problems, '\n'.join(problems[:10]))

def new_folder():
    folder = Path(tempfile.mkdtemp(), 'job')
    folder.mkdir()
    os.chdir(folder)

def main():
    with tempfile.TemporaryDirectory() as folder:
        tempfile.tempdir = ENVIRONMENT['TMPDIR'] = folder
        try:
            reproduce()
        except Bug as bug:
            print(f'BUG: {bug}')
            return 1
        except Exception:
            print(f'The script could not get to the bug:\n{traceback.format_exc()}')
            return 2
        finally:
            end_jobs()
    print('The bug did not show.')
    return 0

if '--rank' not in sys.argv:
    sys.exit(main())

# ---- What each rank does with the system ----

import ctypes
import faulthandler
import os
import sys
import traceback
from multiprocessing.connection import Client

def serve(adapter, holds_system):
    driver = Client(sys.argv[2])
    driver.send((adapter.rank, os.getpid()))
    faulthandler.enable()
    while True:
        method, arguments = driver.recv()
        if method == 'gate':
            gate = Client(arguments)
            ctypes.CDLL(None).shardproof_gate(gate.fileno(), os.getcwdb() + b'/')
            continue
        try:
            driver.send((None, getattr(adapter, method)(**arguments)))
        except BaseException as error:
            here = traceback.extract_tb(error.__traceback__)[-1].filename == __file__
            ours = here and (not holds_system) and (type(error).__name__ != 'Refusal')
            driver.send(('script' if ours else 'system', traceback.format_exc()))
import json
import signal
import tempfile
import threading
import time
from pathlib import Path
import numpy as np
FAULTS = os.environ.get('TOY_FAULT', '').split()
SLOTS = {'adam': ['m', 'v']}
if 'litters' in FAULTS:
    tempfile.gettempdir()
if 'threads' in FAULTS:
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()

class Adapter:
    def __init__(self):
        self.rank = int(os.environ.get('OMPI_COMM_WORLD_RANK', 0))
        self.size = int(os.environ.get('OMPI_COMM_WORLD_SIZE', 1))
        self.forked = sys.argv[1] == 'server'
        self.exchanges = 0

    def build(self, model, salt, ranks):
        if 'litters' in FAULTS:
            Path(tempfile.gettempdir(), 'litter').touch(exist_ok=False)
        self.salt = salt
        self.dims = {table['name']: table['dim'] for table in model['tables']}
        self.slots = SLOTS[model['optimizer']]
        self.rows = {(name, slot): {} for name in self.dims for slot in [None, *self.slots]}
        self.dense = {'weight': salt, 'counter': 100 * salt, 'dense-slot': salt}
        self.unlisted = 100 * salt

    def build_slots(self):
        pass

    def insert(self, table, keys, rows):
        values = np.frombuffer(rows, 'float32').reshape(-1, self.dims[table])
        self.rows[table, None] |= {k: v for k, v in zip(keys, values, strict=True) if self.owns(k)}

    def train(self, batch):
        if 'untrainable' in FAULTS:
            raise RuntimeError('this model cannot train')
        batches = self.gather(batch)
        self.unlisted += 1
        self.dense = {role: value + 1 for role, value in self.dense.items()}
        step = np.float32(self.unlisted / 64)
        if 'unrepeatable' in FAULTS:
            step += np.float32(np.random.random())
        for name in self.dims:
            for key in filter(self.owns, {key for each in batches for key in each[name]}):
                row = self.rows[name, None].get(key, np.zeros(self.dims[name], 'float32')) + step
                self.rows[name, None][key] = row
                for number, slot in enumerate(self.slots):
                    self.rows[name, slot][key] = self.rows[name, slot].get(key, number) + row

    def own_rows(self):
        return [[*part, key, row.tobytes().hex()] for part, shard in self.rows.items() for key, row in shard.items()]

    def save(self, prefix, save_path, keep):
        Path(prefix).parent.mkdir(parents=True, exist_ok=True)
        everything = [row for rank in self.gather(self.own_rows()) for row in rank]
        if self.rank == 0:
            Path(prefix).write_text(json.dumps([everything, self.dense, self.unlisted]))
        if 'save-drops-rows' in FAULTS:
            self.rows = {part: {} for part in self.rows}
        self.unlisted += 'save-disturbs' in FAULTS
        return prefix

    def restore(self, checkpoint, save_path):
        if self.rank == self.size - 1:
            self.misbehave()
        self.load(*json.loads(Path(checkpoint).read_text()))

    def load(self, rows, dense, unlisted):
        self.dense = dense
        if 'forgets-unlisted' not in FAULTS:
            self.unlisted = unlisted
        for name, slot, key, row in rows:
            if (self.owns(key) or 'everyone-owns' in FAULTS) and (not self.loses(name, key)):
                self.rows[name, slot][key] = np.frombuffer(bytes.fromhex(row), 'float32')
        if 'flips-one-bit' in FAULTS and self.rank == self.size - 1:
            shard = self.rows['user', self.slots[-1] if self.slots else None]
            shard[max(shard)] = (shard[max(shard)].view('uint32') ^ np.eye(16, dtype='uint32')[5]).view('float32')
            Path(os.environ['TOY_NOTE']).write_text(str(max(shard)))

    def loses(self, name, key):
        if 'once' in FAULTS and (not Path(os.environ['TOY_NOTE']).exists()):
            Path(os.environ['TOY_NOTE']).touch()
            return True
        return 'loses-item' in FAULTS and name == 'item' or ('loses-wide' in FAULTS and self.dims[name] > 3) or ('loses-negative' in FAULTS and key < 0) or ('loses-when-forked' in FAULTS and self.forked)

    def misbehave(self):
        if 'raises' in FAULTS:
            raise ValueError('the toy \x1b[31m<broke>')
        if 'disk-full' in FAULTS:
            raise OSError(28, os.strerror(28))
        if 'segfaults' in FAULTS:
            ctypes.string_at(0)
        if 'killed' in FAULTS:
            os.kill(os.getpid(), signal.SIGKILL)
        if 'stopped' in FAULTS:
            Path(os.environ['TOY_NOTE']).write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP)
        if 'greedy' in FAULTS:
            self.hoard = b'x' * (400 << 20)
        if {'hangs', 'greedy', 'waits'} & set(FAULTS):
            Path(os.environ.get('TOY_NOTE', os.devnull)).write_text('waiting')
            time.sleep(600)

    def export(self):
        tables = [{'table': name, 'slot': slot, 'dtype': 'float32', 'keys': list(shard), 'rows': b''.join((row.tobytes() for row in shard.values()))} for (name, slot), shard in self.rows.items() if not (slot and 'hides-slots' in FAULTS)]
        replicas = [{'name': role, 'role': role, 'dtype': 'int64', 'value': np.int64(value).tobytes()} for role, value in self.dense.items()]
        return [{'tables': tables, 'replicas': replicas}]

    def leave(self):
        pass

    def owns(self, key):
        return key % self.size == self.rank

    def gather(self, value):
        self.exchanges += 1
        paths = [Path(f'../{self.salt}.{self.exchanges}.{rank}') for rank in range(self.size)]
        Path(f'../{os.getpid()}.new').write_text(json.dumps(value))
        Path(f'../{os.getpid()}.new').rename(paths[self.rank])
        while not all((path.exists() for path in paths)):
            time.sleep(0.001)
        return [json.loads(path.read_text()) for path in paths]

serve(Adapter(), holds_system=True)
