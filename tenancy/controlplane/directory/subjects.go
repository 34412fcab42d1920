package directory

import (
	"bytes"
	"hash/maphash"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/tidwall/btree"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// mention says that a ClusterRoleBinding names a subject. It shares its key with the
// record, and has only a hash of the subject, so it takes a few words however long the names are.
type mention struct {
	subject uint64
	key     string
}

// mentions finds them by subject for a caller, and by key when a binding changes.
type mentions struct{ bySubject, byKey *btree.BTreeG[mention] }

var subjectSeed = maphash.MakeSeed()

func newMentions() mentions {
	options := btree.Options{Degree: degree, NoLocks: true}
	return mentions{
		bySubject: btree.NewBTreeGOptions(func(a, b mention) bool { return a.subject < b.subject || a.subject == b.subject && a.key < b.key }, options),
		byKey:     btree.NewBTreeGOptions(func(a, b mention) bool { return a.key < b.key || a.key == b.key && a.subject < b.subject }, options),
	}
}

func (m mentions) fork() mentions { return mentions{m.bySubject.Copy(), m.byKey.Copy()} }

// replace leaves out the subjects of the kind ServiceAccount, which only accounts of that very workspace can be.
func (m mentions) replace(key string, subjects []rbacv1.Subject) {
	var old []mention
	m.byKey.Ascend(mention{key: key}, func(found mention) bool {
		if found.key == key {
			old = append(old, found)
		}
		return found.key == key
	})
	for _, gone := range old {
		m.bySubject.Delete(gone)
		m.byKey.Delete(gone)
	}
	for _, subject := range subjects {
		if subject.Kind != rbacv1.ServiceAccountKind {
			added := mention{maphash.String(subjectSeed, subject.Name), key}
			m.bySubject.Set(added)
			m.byKey.Set(added)
		}
	}
}

// Mentioning returns the workspaces in which a ClusterRoleBinding may name one of some users and groups. RBAC has the last word.
func (d *Directory) Mentioning(names []string) sets.Set[logicalcluster.Name] {
	x, found := d.index(), sets.New[logicalcluster.Name]()
	for _, name := range names {
		subject := maphash.String(subjectSeed, name)
		x.mentions.bySubject.Ascend(mention{subject: subject}, func(next mention) bool {
			if next.subject == subject {
				found.Insert(storage.PlaceOf(next.key).Cluster)
			}
			return next.subject == subject
		})
	}
	return found
}

func (d *draft) readClusterRoleBinding(name string, record *storage.Record) error {
	_ = d.readPolicy(name, record) // it never fails
	binding, err := storage.ClusterRoleBindings.Decode(record)
	if binding == nil { // one that is damaged grants nothing
		binding = &rbacv1.ClusterRoleBinding{}
	}
	key := storage.ClusterRoleBindings.Key(d.ID, "", name)
	if record != nil {
		key = record.Key
	}
	d.index.mentions.replace(key, binding.Subjects)
	d.passedGrants += d.index.markInherited(key, treeapi.IsInherited(binding))
	return err
}

// readPolicyBinding takes one that is damaged for inherited if it may have been, so that it fails writes below as it does here.
func (d *draft) readPolicyBinding(name string, record *storage.Record) (err error) {
	var inherited bool
	if record != nil {
		if value, _ := record.Value(); bytes.Contains(value, []byte(treeapi.InheritAnnotation)) { // an Index gets values that are in memory
			var metadata *metav1.ObjectMeta
			metadata, err = record.Metadata()
			inherited = err != nil || treeapi.IsInherited(metadata)
		}
	}
	d.passedRules += d.index.markInherited(storage.PolicyBindings.Key(d.ID, "", name), inherited)
	return err
}

// markInherited returns how that has changed their number.
func (x *index) markInherited(key string, inherited bool) int32 {
	switch _, was := x.uses.Get(key); {
	case inherited && !was:
		x.uses.Set(key, 1)
		return +1
	case was && !inherited:
		x.uses.Delete(key)
		return -1
	}
	return 0
}

// PassesGrants reports whether one of its ClusterRoleBindings is marked for its descendants.
func (c *Cluster) PassesGrants() bool { return c.passedGrants > 0 }

// PassesRules reports whether one of its ValidatingAdmissionPolicyBindings is.
func (c *Cluster) PassesRules() bool { return c.passedRules > 0 }

// Passed returns a workspace's bindings of one of those kinds that are so marked.
func (d *Directory) Passed(id logicalcluster.Name, bindings storage.Collection) (records []*storage.Record) {
	snapshot, prefix := d.Snapshot(), bindings.Prefix(id, "")
	snapshot.Index().(*index).uses.Ascend(prefix, func(key string, _ int) bool {
		if strings.HasPrefix(key, prefix) {
			records = append(records, snapshot.Get(key))
		}
		return strings.HasPrefix(key, prefix)
	})
	return records
}
