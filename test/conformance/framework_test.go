package conformance

import (
	"flag"
	"log"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	"k8s.io/kubernetes/test/e2e/framework"

	// These declare the specs.
	_ "k8s.io/kubernetes/test/e2e/apimachinery"
	_ "k8s.io/kubernetes/test/e2e/auth"
	_ "k8s.io/kubernetes/test/e2e/common/node"
	_ "k8s.io/kubernetes/test/e2e/instrumentation"
)

// childVariable is set for a process that runs one spec.
const childVariable = "WARREN_CONFORMANCE_CHILD"

var allSpecs []string

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		allSpecs = specNames() // before the flags are parsed, as Ginkgo refuses -parallel
		os.Exit(m.Run())
	}
	framework.RegisterCommonFlags(flag.CommandLine)
	framework.RegisterClusterFlags(flag.CommandLine)
	flag.Parse()
	framework.AfterReadingAllFlags(&framework.TestContext)
	gomega.RegisterFailHandler(framework.Fail)
	var passed int
	ginkgo.ReportAfterEach(func(report ginkgo.SpecReport) {
		if report.State == types.SpecStatePassed {
			passed++
		}
	})
	// One that skips itself has not passed.
	if !ginkgo.RunSpecs(&testing.T{}, "warren") || passed == 0 {
		log.Fatal("the spec has not passed")
	}
}

func specNames() (names []string) {
	for _, spec := range ginkgo.PreviewSpecs("").SpecReports {
		names = append(names, strings.Join(strings.Fields(spec.FullText()), " "))
	}
	slices.Sort(names)
	return slices.Compact(names)
}
