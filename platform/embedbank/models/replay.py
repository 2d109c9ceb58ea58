"""The former home of `Replayer`."""

from embedbank.models.following import Replayer as Replayer
