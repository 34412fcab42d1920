package directory

import (
	"crypto/sha256"
	"encoding/base32"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// IDLength is the length of every workspace's ID but root's.
const IDLength = 16

// Homes is the path above the home workspaces. It leads nowhere itself.
var Homes = logicalcluster.NewPath("user")

// Digest returns letters and digits that depend on nothing but text.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:20]))
}

// HomeID returns the ID that the home at a path has or will have, and nothing for another path.
func HomeID(path logicalcluster.Path) logicalcluster.Name {
	if parent, _ := path.Split(); parent != Homes {
		return ""
	}
	return logicalcluster.Name(Digest(path.String())[:IDLength])
}

// ConcernsLeavingHome reports whether a change is in a home that is being deleted.
func (d *Directory) ConcernsLeavingHome(change *storage.Change) bool {
	cluster := d.Cluster(change.Record().Cluster)
	return cluster != nil && cluster.Parent == "" && cluster.Deleting
}
