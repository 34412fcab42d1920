package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/manual"
	"github.com/warren-gateway/warren/test/testserver"
)

func stepsOf(t *testing.T, page string) []manual.Step {
	t.Helper()
	return manual.Steps(t, testserver.RepositoryPath(t, page))
}

func readRepositoryFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(testserver.RepositoryPath(t, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestTheREADMEWorksAndItsStoryCanBeMovedAsFromKCP(t *testing.T) {
	t.Parallel()
	oldDir, newDir := t.TempDir(), t.TempDir()
	if err := os.Symlink(testserver.RepositoryPath(t, "config"), filepath.Join(oldDir, "config")); err != nil {
		t.Fatal(err)
	}
	old := manual.NewReader(t, oldDir, testserver.Warren.Path(t))
	old.Follow(t, stepsOf(t, "README.md"))

	oldKubeconfig := filepath.Join(oldDir, ".warren", "admin.kubeconfig")
	if err := os.Symlink(oldKubeconfig, filepath.Join(newDir, "kcp.kubeconfig")); err != nil {
		t.Fatal(err)
	}
	mover := manual.NewReader(t, newDir, testserver.Warren.Path(t))
	mover.Env = []string{"KCP=" + old.URL}
	mover.StartServer(t)
	mover.Follow(t, stepsOf(t, "docs/from-kcp.md"))

	identity := func(kubeconfig string) string {
		return testserver.FromKubeconfig(t, kubeconfig).At("/clusters/root:provider").Get(t, archiveExports+"/databases").Field(t, "status", "identityHash")
	}
	if before, after := identity(oldKubeconfig), identity(filepath.Join(newDir, ".warren", "admin.kubeconfig")); before == "" || before != after {
		t.Errorf("the export's identity was %q, and is %q", before, after)
	}
}

func TestTheGuidesWork(t *testing.T) {
	t.Parallel()
	// The provider and the consumer each stop where their page waits for the other.
	split := func(page, heading string) (before, after []manual.Step) {
		steps := stepsOf(t, page)
		at := slices.IndexFunc(steps, func(step manual.Step) bool { return step.Heading == heading })
		if at < 0 {
			t.Fatalf("%s has no commands under %q", page, heading)
		}
		return steps[:at], steps[at:]
	}
	export, serve := split("docs/providers.md", "Serve your consumers")
	bind, read := split("docs/consumers.md", "Read the provider's answer")
	manual.NewReader(t, t.TempDir(), testserver.Warren.Path(t)).Follow(t,
		slices.Concat(stepsOf(t, "docs/admins.md"), export, bind, serve, read, stepsOf(t, "docs/install.md")))
}

// manualPages returns the paths of the README, SECURITY.md and the pages in docs/.
func manualPages(t *testing.T) []string {
	t.Helper()
	entries, err := os.ReadDir(testserver.RepositoryPath(t, "docs"))
	if err != nil {
		t.Fatal(err)
	}
	pages := []string{"README.md", "SECURITY.md"}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".md") {
			pages = append(pages, "docs/"+entry.Name())
		}
	}
	return pages
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading, punctuation := regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\w -]`)
	for _, page := range manualPages(t) {
		if page != "README.md" && !strings.Contains(readRepositoryFile(t, "README.md"), "("+page+")") {
			t.Errorf("the README does not list %s", page)
		}
		for _, found := range link.FindAllStringSubmatch(readRepositoryFile(t, page), -1) {
			target, anchor := page, found[2]
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			if _, err := os.Stat(testserver.RepositoryPath(t, target)); err != nil {
				t.Errorf("%s links to %s, which is missing", page, target)
			} else if anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(readRepositoryFile(t, target), -1), func(title []string) bool {
				return anchor == strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")
			}) {
				t.Errorf("%s links to #%s, and %s has no such heading", page, anchor, target)
			}
		}
	}
}

func TestTheManualNamesEveryFlagOfStartAndShowsNoOther(t *testing.T) {
	t.Parallel()
	var text string
	for _, page := range manualPages(t) {
		text += strings.ReplaceAll(readRepositoryFile(t, page), "\\\n", "")
	}
	flag, offered := regexp.MustCompile(`--[a-z][a-z-]*`), flagsInHelp(t, "start")
	named := flag.FindAllString(text, -1)
	for _, name := range offered {
		if !slices.Contains(named, name) {
			t.Errorf("the manual does not mention %s", name)
		}
	}
	for _, command := range regexp.MustCompile("warren start [^`\n]*").FindAllString(text, -1) {
		for _, name := range flag.FindAllString(command, -1) {
			if name != "--help" && !slices.Contains(offered, name) {
				t.Errorf("the manual shows %q, and there is no flag %s", command, name)
			}
		}
	}
}
