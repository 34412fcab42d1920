package e2e

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/manual"
	"github.com/warren-gateway/warren/test/testserver"
)

// The guides that are followed together with another page.
const (
	workspacesGuide = "docs/guides/workspaces.md"
	exportGuide     = "docs/guides/export-an-api.md"
	bindGuide       = "docs/guides/bind-an-api.md"
	typesGuide      = "docs/guides/workspace-types.md"
	fromKCPGuide    = "docs/guides/from-kcp.md"
	// test/clients follows this one, as it has the provider's program.
	serviceGuide = "docs/guides/run-a-service.md"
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
	mover.Follow(t, stepsOf(t, fromKCPGuide))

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
	export, serve := split(exportGuide, "Serve your consumers")
	bind, read := split(bindGuide, "Read the provider's answer")
	manual.NewReader(t, t.TempDir(), testserver.Warren.Path(t)).Follow(t,
		slices.Concat(stepsOf(t, workspacesGuide), export, bind, serve, read, stepsOf(t, typesGuide)))
}

// Any other page in docs/ with commands to run begins with a new server, which it may start itself.
func TestTheGuidesThatStandAloneWork(t *testing.T) {
	t.Parallel()
	followedAbove := []string{fromKCPGuide, workspacesGuide, exportGuide, bindGuide, typesGuide, serviceGuide}
	for _, page := range manualPages(t) {
		if !strings.HasPrefix(page, "docs/") || slices.Contains(followedAbove, page) || !strings.Contains(readRepositoryFile(t, page), "```sh\n") {
			continue
		}
		t.Run(path.Base(page), func(t *testing.T) {
			t.Parallel()
			steps, reader := stepsOf(t, page), manual.NewReader(t, t.TempDir(), testserver.Warren.Path(t))
			if !slices.ContainsFunc(steps, manual.Step.StartsServer) {
				reader.StartServer(t)
			}
			reader.Follow(t, steps)
		})
	}
}

// manualPages returns the paths of the pages at the top of the repository and anywhere below docs/.
func manualPages(t *testing.T) []string {
	t.Helper()
	pages := []string{"README.md", "SECURITY.md", "CONTRIBUTING.md"}
	err := fs.WalkDir(os.DirFS(testserver.RepositoryPath(t, ".")), "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			pages = append(pages, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

type manualLink struct{ target, anchor string }

// linksOf returns a page's links within the repository, with targets from its top.
func linksOf(t *testing.T, page string) []manualLink {
	t.Helper()
	var links []manualLink
	for _, found := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(readRepositoryFile(t, page), -1) {
		link := manualLink{target: page, anchor: found[2]}
		if found[1] != "" {
			link.target = path.Join(path.Dir(page), found[1])
		}
		links = append(links, link)
	}
	return links
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	heading, punctuation := regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\w -]`)
	for _, page := range manualPages(t) {
		for _, link := range linksOf(t, page) {
			if _, err := os.Stat(testserver.RepositoryPath(t, link.target)); err != nil {
				t.Errorf("%s links to %s, which is missing", page, link.target)
			} else if link.anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(readRepositoryFile(t, link.target), -1), func(title []string) bool {
				return link.anchor == strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")
			}) {
				t.Errorf("%s links to #%s, and %s has no such heading", page, link.anchor, link.target)
			}
		}
	}
}

func TestTheManualsIndexListsEveryPage(t *testing.T) {
	t.Parallel()
	const index = "docs/README.md"
	listed := linksOf(t, index)
	for _, page := range manualPages(t) {
		if page != "README.md" && page != index && !slices.Contains(listed, manualLink{target: page}) {
			t.Errorf("%s does not list %s", index, page)
		}
	}
}

func TestTheManualShowsOnlyFlagsThatStartHas(t *testing.T) {
	t.Parallel()
	command, flag := regexp.MustCompile("warren start [^`\n]*"), regexp.MustCompile(`--[a-z][a-z-]*`)
	offered := append(flagsInHelp(t, "start"), "--help")
	for _, page := range manualPages(t) {
		for _, shown := range command.FindAllString(strings.ReplaceAll(readRepositoryFile(t, page), "\\\n", ""), -1) {
			for _, name := range flag.FindAllString(shown, -1) {
				if !slices.Contains(offered, name) {
					t.Errorf("%s shows %q, and there is no flag %s", page, shown, name)
				}
			}
		}
	}
}
