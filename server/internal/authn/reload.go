package authn

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// reloadInterval is how often files are looked at. A change counts once two looks agree, so that half a file never does.
const reloadInterval = 500 * time.Millisecond

// watchedFile is a file whose changes are put in force while the server runs.
type watchedFile struct {
	flag, path string
	load       func(context.Context) error
	// loaded and latest are hashes of the content. Those of a missing file are zero.
	loaded, latest [sha256.Size]byte
}

// look returns the hash of a regular file. A pipe can be read only once, and so counts as missing.
func (f *watchedFile) look() (sum [sha256.Size]byte) {
	if info, err := os.Stat(f.path); err == nil && info.Mode().IsRegular() {
		if content, err := os.ReadFile(f.path); err == nil {
			return sha256.Sum256(content)
		}
	}
	return sum
}

// loadAgain refuses a pipe, on which it would wait for ever, and the server's stop with it.
func (f *watchedFile) loadAgain(ctx context.Context) error {
	if info, err := os.Stat(f.path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%q is no longer a regular file", f.path)
	}
	return f.load(ctx)
}

// watch loads a file, unless its path is empty, and adds it to those that are read again.
func (m *Methods) watch(ctx context.Context, flag, path string, load func(context.Context) error) error {
	if path == "" {
		return nil
	}
	file := &watchedFile{flag: flag, path: path, load: load}
	file.loaded = file.look()
	file.latest, m.files = file.loaded, append(m.files, file)
	m.broken.WithLabelValues(flag).Set(0)
	return load(ctx)
}

// reload runs until ctx ends. A file that cannot be used leaves the last good one in force.
func (m *Methods) reload(ctx context.Context, file *watchedFile) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		before := file.latest
		if file.latest = file.look(); file.latest != before || file.latest == file.loaded {
			return
		}
		file.loaded = file.latest
		if err := file.loadAgain(ctx); err != nil {
			m.broken.WithLabelValues(file.flag).Set(1)
			klog.ErrorS(err, "A changed file cannot be used, so the last good one stays in force", "flag", file.flag)
			return
		}
		m.broken.WithLabelValues(file.flag).Set(0)
		klog.InfoS("A changed file is in force", "flag", file.flag)
	}, reloadInterval)
}
