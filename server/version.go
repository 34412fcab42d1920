package server

import (
	"runtime"

	"k8s.io/apimachinery/pkg/version"
)

// The release of the Kubernetes libraries in go.mod. Clients choose features by
// the version at /version, so that is this one and not a number of warren's own.
const kubernetesMajor, kubernetesMinor, kubernetesPatch = "1", "37", "2"

func versionInfo() version.Info {
	return version.Info{
		Major:      kubernetesMajor,
		Minor:      kubernetesMinor,
		GitVersion: "v" + kubernetesMajor + "." + kubernetesMinor + "." + kubernetesPatch + "+warren",
		GoVersion:  runtime.Version(),
		Compiler:   runtime.Compiler,
		Platform:   runtime.GOOS + "/" + runtime.GOARCH,
	}
}
