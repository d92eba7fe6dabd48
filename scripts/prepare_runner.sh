#!/usr/bin/env bash
# Ready one of GitHub's runners for the nox session that is named. Builds need none of this.
set -euo pipefail

if [[ ${RUNNER_ENVIRONMENT:-} != github-hosted ]]; then
  echo "$0 changes the whole machine, so it runs only on GitHub's own runners" >&2
  exit 2
fi

if [[ $1 == tests ]]; then
  # Ubuntu 24.04 denies user namespaces, which the embedded Podman and Chromium's sandbox need.
  sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
  # The suite's toolchains leave little of the 14 GB that a runner is sure to have.
  sudo rm -rf /usr/local/lib/android /usr/share/dotnet
fi
