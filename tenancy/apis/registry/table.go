package registry

import (
	"context"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// The columns that end a table of several workspaces' objects.
const (
	WorkspaceColumn = "Workspace"
	IDColumn        = "Workspace-ID"
)

// table prints a Kind's columns.
type table[T storage.Object] struct {
	kind   *Kind[T]
	pathOf func(logicalcluster.Name) logicalcluster.Path
}

func (t table[T]) columns() []Column[T] {
	if t.kind.OwnColumns {
		return t.kind.Columns
	}
	columns := []Column[T]{{Name: "Name", Text: T.GetName}}
	columns = append(columns, t.kind.Columns...)
	if t.kind.Compute != nil {
		return columns
	}
	return append(columns, Column[T]{Name: "Age", Text: func(object T) string {
		return metatable.ConvertToHumanReadableDateType(object.GetCreationTimestamp())
	}})
}

// ages is nil if more than the last column can change while the object does not.
func (t table[T]) ages() func(runtime.Object) []objectstore.Age {
	columns := t.columns()
	if t.kind.OwnColumns || slices.ContainsFunc(columns, func(column Column[T]) bool { return column.Volatile }) {
		return nil
	}
	return func(object runtime.Object) []objectstore.Age {
		return []objectstore.Age{{Cell: len(columns) - 1, Since: object.(T).GetCreationTimestamp()}}
	}
}

func (t table[T]) ConvertToTable(ctx context.Context, from, tableOptions runtime.Object) (*metav1.Table, error) {
	columns, result := t.columns(), &metav1.Table{Rows: []metav1.TableRow{}}
	if tenancy.ClusterFrom(ctx) == tenancy.Wildcard {
		columns = append(slices.Clip(columns),
			Column[T]{Name: WorkspaceColumn, Text: func(object T) string { return t.pathOf(logicalcluster.From(object)).String() }},
			Column[T]{Name: IDColumn, Wide: true, Text: func(object T) string { return logicalcluster.From(object).String() }})
	}
	if options, ok := tableOptions.(*metav1.TableOptions); !ok || options == nil || !options.NoHeaders {
		for _, column := range columns {
			result.ColumnDefinitions = append(result.ColumnDefinitions, column.definition())
		}
	}
	addRow := func(item runtime.Object) error {
		object, ok := item.(T)
		if !ok {
			return fmt.Errorf("a %T has no row in a table of %s", item, t.kind.Resource.Resource)
		}
		row := metav1.TableRow{Object: runtime.RawExtension{Object: object}}
		for _, column := range columns {
			if column.Count != nil {
				row.Cells = append(row.Cells, int64(column.Count(object)))
			} else {
				row.Cells = append(row.Cells, column.Text(object))
			}
		}
		result.Rows = append(result.Rows, row)
		return nil
	}
	if object, ok := from.(T); ok {
		result.ResourceVersion = object.GetResourceVersion()
		return result, addRow(object)
	}
	if list, ok := from.(metav1.ListInterface); ok {
		result.ListMeta = metav1.ListMeta{ResourceVersion: list.GetResourceVersion(), Continue: list.GetContinue(), RemainingItemCount: list.GetRemainingItemCount()}
	}
	return result, meta.EachListItem(from, addRow)
}

func (c Column[T]) definition() metav1.TableColumnDefinition {
	definition := metav1.TableColumnDefinition{Name: c.Name, Type: "string"}
	if c.Count != nil {
		definition.Type = "integer"
	}
	if c.Name == "Name" {
		definition.Format = "name" // kubectl puts the kind in front of it
	}
	if c.Wide {
		definition.Priority = 1
	}
	return definition
}
