"""What the flags of `inspect` ask to see, and which of them go together."""

from dataclasses import dataclass

from cutaway.errors import CutawayError


@dataclass(frozen=True)
class Request:
    """What the flags ask to see."""

    target: str | None
    show: tuple[str, ...]
    lens: bool
    contributions: bool
    routing: bool
    patch: str | None
    ablate: tuple[str, ...]
    over: str | None
    token: str | None
    against: str | None
    position: int | None
    top_k: int | None
    max_tokens: int | None
    temperature: float | None
    seed: int | None
    layers: str | None
    max_page_mb: float | None

    @property
    def views(self) -> list[str]:
        return self.given("show", "lens", "contributions", "routing", "patch")

    def given(self, *names: str) -> list[str]:
        """Those of these flags that the user passed."""
        values = {name: getattr(self, name) for name in names}
        return [
            name for name, value in values.items() if value is not None and value is not False and value != ()
        ]

    def check(self, suffix: str) -> None:
        """Refuses a flag that would have no effect. `suffix` is that of -o, or empty."""
        page, views = suffix == ".html", self.views
        overview = not views and not page and suffix != ".npz"
        scored = self.contributions or self.patch is not None
        needs = [
            (views, not page, "prints or draws one view, but the page holds them all"),
            (["over"], self.patch is not None, "goes with --patch"),
            (["token"], scored or self.lens, "goes with --lens, --contributions or --patch"),
            (["against"], scored, "goes with --contributions or --patch"),
            (["position"], scored or self.lens or overview, "goes with predictions, not with this view"),
            (["top_k"], self.lens or overview, "goes with the predictions or --lens"),
            (["layers", "max_page_mb"], page, "goes with -o page.html"),
            (["max_tokens"], page or not suffix, "goes with -o page.html, or with no -o"),
            (["temperature", "seed"], self.max_tokens is not None, "goes with --max-tokens"),
            (["max_tokens"], self.target is None, "generates a target, so it cannot go with --target"),
            (["ablate"], self.patch is None, "cannot go with --patch"),
        ]
        for names, holds, rule in needs:
            if not holds and (stray := self.given(*names)):
                raise CutawayError(
                    f"--{stray[0].replace('_', '-')} {rule}. Leave it out, or change the others."
                )
        if suffix and len(views) > 1:
            raise CutawayError(f"A file holds one view, but --{views[0]} and --{views[1]} are two. Pass one.")
