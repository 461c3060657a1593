"""What the short scripts of all systems that save with torch.distributed.checkpoint share."""

from shardproof.system import Recipe

_SLOW_WRITER = """\
class SlowWriter(dcp.FileSystemWriter):
    def write_data(self, plan, planner):
        time.sleep(3)  # The step comes first.
        return super().write_data(plan, planner)"""


class DcpRecipe(Recipe):
    launcher = "torchrun"
    rank = "dist.get_rank()"

    def handed(self) -> str:
        """Returns an expression for the state that is given to a save."""
        raise NotImplementedError

    def writer_settings(self) -> str:
        return ""

    def planning(self) -> str:
        return ""

    def group(self) -> str:
        """Returns the argument that gives `dcp.save` a process group, if it has one."""
        return ""

    def background(self) -> str:
        """Returns the arguments that only `async_save` takes."""
        return ""

    def written(self, saving: str) -> str:
        """Returns an expression that waits for the files, given what `async_save` returned."""
        return f"{saving}.result()"

    def trained_keys(self, table: str, keys: str) -> str:
        """Every rank trains on the keys of all, so that the rank count changes no gradient."""
        if self.brief.tells_saves_apart:
            return self.listed(list(range(self.table(table)["rows"])))
        return self.of_all_ranks(keys)

    def place(self, prefix: str, save_path: str) -> str:
        """Returns the argument that says where a save goes."""
        if self.writer_settings() or save_path == "async-save":
            return self._writer("dcp.FileSystemWriter", prefix)
        return f"checkpoint_id={prefix!r}"

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        where = self.place(prefix, save_path)
        if save_path == "save":
            return self.call("dcp.save", self.handed(), where, self.planning(), self.group())
        return self.written(self._async_save(where))

    def save_while_training(self, prefix: str, save_path: str, keep: int, training: str) -> str:
        saving = self._async_save(self._writer("SlowWriter", prefix))
        return f"{_SLOW_WRITER}\nsaving = {saving}\n{training}\n{self.written('saving')}"

    def barrier(self) -> str:
        return "dist.barrier()"

    def bytes_of(self, array: str) -> str:
        """NumPy has no bfloat16, and a script's record is written outside the function `job`."""
        if any(table["dtype"] == "bfloat16" for table in self.tables):
            return f"bytes({array}.clone().untyped_storage())"
        return super().bytes_of(array)

    def leave(self) -> str:
        return "dist.destroy_process_group()"

    def _writer(self, kind: str, prefix: str) -> str:
        return f"storage_writer={self.call(kind, repr(prefix), self.writer_settings())}"

    def _async_save(self, where: str) -> str:
        group = "process_group=dist.new_group()"
        arguments = where, group, self.planning(), self.background()
        return self.call("dcp.async_save", self.handed(), *arguments)
