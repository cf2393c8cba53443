"""Write the dashboards' JSON into dashboards/grafana, or into the folder given."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from . import cluster, groups, node, users

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "grafana"
for builder in (cluster.dashboard(), groups.dashboard(), node.dashboard(), users.dashboard()):
    model = builder.build()
    (folder / f"{model.uid}.json").write_text(json.dumps(model, cls=JSONEncoder, indent=2) + "\n")
