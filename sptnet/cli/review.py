"""The command that opens the review page on a stopped stream."""

from sptnet.cli.options import DeviceOption, Host, Model, Port, State, Token
from sptnet.formats.errors import UserError
from sptnet.pipeline.settings import StreamSettings

_DEFAULT = StreamSettings()


def review(
    model: Model,
    state: State,
    device: DeviceOption = _DEFAULT.device,
    host: Host = _DEFAULT.host,
    port: Port = None,
    token: Token = None,
) -> None:
    """Serve the review page and the API on a stopped stream's state, until Ctrl-C."""
    from sptnet.formats.model_folder import ModelFolder
    from sptnet.pipeline import service
    from sptnet.pipeline.state.store import in_use
    from sptnet.pipeline.web.endpoint import Endpoint

    if in_use(state):
        url = Endpoint.of_running(state, token).url
        raise UserError(f"Another sptnet process is using {state}. Its review page is at {url}/")
    settings = StreamSettings(device=device, host=host, port=port, token=token)
    stop = service.stop_on_signals()
    with service.reviewing(ModelFolder.open(model), state, settings):
        while not stop.wait(0.5):
            pass  # A wait without a timeout cannot be interrupted on every system.
