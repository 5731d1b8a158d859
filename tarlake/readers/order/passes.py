"""Where a source stands: which positions of its current pass have been drawn."""

from typing import NamedTuple

import numpy as np

from tarlake.runs import Ints, ints


class Stand(NamedTuple):
    """Later draws are numbered from 0: the positions that this pass has left, and then whole passes.

    A mix's lanes are out of step, so a few positions past the first that is left have been drawn too.
    """

    epoch: int
    position: int  # the first that has not been drawn
    ahead: tuple[int, ...]
    length: int  # of this pass
    drawn: int  # in all passes
    is_changed: bool = False  # whether the dataset changed during this pass, so that its length is its own

    @classmethod
    def first(cls, length: int) -> "Stand":
        return cls(0, 0, (), length, 0)

    @property
    def left(self) -> int:
        return self.length - self.position - len(self.ahead)

    def places(self, numbers: Ints, length: int) -> tuple[Ints, Ints]:
        """The pass and the position of each of these later draws, where later passes have this length."""
        if not self.ahead and self.length == length:
            return np.divmod(numbers + (self.epoch * length + self.position), length)
        passes, positions = np.divmod(numbers - self.left, length)
        is_current = passes < 0
        own = numbers[is_current] + self.position
        positions[is_current] = own + (ints(self.ahead) - np.arange(len(self.ahead))).searchsorted(
            own, "right"
        )
        return np.maximum(passes + 1, 0) + self.epoch, positions

    def after(self, count: int, early: Ints, length: int) -> "Stand":
        """Once the first `count` numbers have been drawn, and the `early` ones of the same pass."""
        passes, positions = self.places(np.append(count, early), length)
        epoch = int(passes[0])
        position, *ahead = positions.tolist()
        drawn = self.drawn + count + len(early)
        if epoch > self.epoch:
            return Stand(epoch, position, tuple(ahead), length, drawn)
        ahead += [one for one in self.ahead if one > position]
        return self._replace(position=position, ahead=tuple(sorted(ahead)), drawn=drawn)

    def progress(self, count: int, length: int) -> float:
        """The passes made after `count` more draws."""
        if count < self.left:
            return self.epoch + (self.length - self.left + count) / self.length
        return self.epoch + 1 + (count - self.left) / length if length else self.epoch
