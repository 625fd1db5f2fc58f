//! Paths: finding the planner's, and making the wrapper's own.

use std::ptr;

use pgrx::pg_sys::{self, NodeTag};

use super::callbacks::{AGGREGATE_PATH, BATCH_PATH};
use super::{Expr, Planner, Rel, Relids, bitmap, members};
use crate::pg::executor::private;
use crate::pg::{Methods, allocate, list_of, pointers, versions};

/// One way to produce a relation's rows.
#[derive(Clone, Copy)]
pub struct Path(pub(super) *mut pg_sys::Path);

#[derive(Clone, Copy)]
pub struct NestedLoop(*mut pg_sys::JoinPath);

/// Two relations that the planner has just made its own paths to join.
pub struct Join {
    pub rel: Rel,
    pub outer: Rel,
    pub inner: Rel,
    pub(super) kind: pg_sys::JoinType::Type,
    pub(super) extra: *mut pg_sys::JoinPathExtraData,
}

/// What an aggregate node is made of.
pub struct AggregateNode {
    pub input: Path,
    /// The columns of the rows that it makes, from which the stage's outputs are computed.
    pub columns: Vec<Expr>,
    /// The conditions on those rows.
    pub filter: Vec<Expr>,
    /// Expressions without columns, whose values it needs.
    pub arguments: Vec<Expr>,
    pub data: Vec<u8>,
}

impl Join {
    /// Whether it keeps the outer rows that have a match, by conditions for which the planner
    /// cannot make the inner rows unique, and so cannot read those first.
    pub fn is_irreversible_semi_join(&self) -> bool {
        // SAFETY: every join has its description.
        let info = unsafe { &*(*self.extra).sjinfo };
        self.kind == pg_sys::JoinType::JOIN_SEMI && !info.semi_can_btree && !info.semi_can_hash
    }

    /// Offers a loop over `rows` that runs the foreign `scan` for each, if that scan can apply all
    /// of the join's conditions. The scan is marked to return no row twice.
    pub fn add_reversed(&self, planner: Planner, rows: Path, scan: Path) {
        let (kind, mut work) = (pg_sys::JoinType::JOIN_INNER, pg_sys::JoinCostWorkspace::default());
        // SAFETY: both paths are of the join's sides, and the scan is a new foreign path. Null
        // stands for no order and no parameters.
        unsafe {
            (*scan.0.cast::<pg_sys::ForeignPath>()).fdw_private = private(&[]);
            let mut extra = pg_sys::JoinPathExtraData { inner_unique: false, ..*self.extra };
            pg_sys::initial_cost_nestloop(planner.0, &mut work, kind, rows.0, scan.0, &mut extra);
            let conditions = extra.restrictlist;
            let path = pg_sys::create_nestloop_path(
                planner.0,
                self.rel.0,
                kind,
                &mut work,
                &mut extra,
                rows.0,
                scan.0,
                conditions,
                ptr::null_mut(),
                ptr::null_mut(),
            );
            if (*path).jpath.joinrestrictinfo.is_null() {
                pg_sys::add_path(self.rel.0, path.cast());
            }
        }
    }
}

impl Rel {
    pub fn paths(self) -> Vec<Path> {
        // SAFETY: a list of paths.
        unsafe { Path::all(self.info().pathlist) }
    }

    pub fn cheapest_path(self) -> Option<Path> {
        let path = self.info().cheapest_total_path;
        (!path.is_null()).then_some(Path(path))
    }

    /// A scan of a foreign table that is run for each row of `outer`.
    pub fn scan(self, planner: Planner, outer: &Relids, rows: f64, costs: [f64; 2]) -> Path {
        // SAFETY: all are the planner's own, and the path is new.
        unsafe {
            let path =
                versions::create_foreignscan_path(planner.0, self.0, rows, costs, bitmap(outer));
            if let Some(parameters) = (*path).path.param_info.as_mut() {
                parameters.ppi_rows = rows;
            }
            Path(path.cast())
        }
    }

    /// Makes an aggregate node the only way to compute this stage of the query.
    pub fn aggregate_by(self, node: AggregateNode) {
        let AggregateNode { input, columns, filter, arguments, data } = node;
        let data =
            [private(&data), Expr::list(&columns), Expr::list(&filter), Expr::list(&arguments)];
        let rows = self.paths().first().map_or(1.0, |path| path.info().rows);
        // SAFETY: the other paths are only forgotten, and the new one is complete.
        unsafe {
            let path = input.under(&AGGREGATE_PATH, list_of(data));
            (*path).parent = self.0;
            (*path).pathtarget = self.info().reltarget;
            (*path).pathkeys = ptr::null_mut();
            (*path).rows = rows;
            (*path).startup_cost = (*path).total_cost;
            ((*self.0).pathlist, (*self.0).partial_pathlist) = (list_of([path]), ptr::null_mut());
        }
    }

    /// Puts a batch node over an arm of a set operation, and returns its slot.
    pub fn batch_arm(self, planner: Planner) -> u32 {
        let slot = planner.new_slot();
        let scans = self.paths().into_iter().flat_map(Path::tree);
        for scan in scans.filter(|path| path.info().type_ == NodeTag::T_SubqueryScanPath) {
            // SAFETY: the tag says what it is. The operation's paths refer to this very one, and
            // the batch gives the same rows in the same order as the path that it replaces.
            unsafe {
                let rows = &mut (*scan.0.cast::<pg_sys::SubqueryScanPath>()).subpath;
                if !Path(*rows).is_batch() {
                    *rows = Path(*rows).under(&BATCH_PATH, private(&slot.to_le_bytes()));
                }
            }
        }
        slot
    }
}

impl Path {
    /// # Safety
    /// The list must be of paths.
    unsafe fn all(list: *const pg_sys::List) -> Vec<Self> {
        // SAFETY: the caller vouches for the list.
        unsafe { pointers(list) }.into_iter().map(Self).collect()
    }

    fn info(&self) -> &pg_sys::Path {
        // SAFETY: the planner is paused while the reference is used.
        unsafe { &*self.0 }
    }

    /// One row of these expressions, from no table.
    pub fn one_row(planner: Planner, rel: Rel, exprs: &[Expr]) -> Self {
        let (target, no_condition) = (target(planner, exprs), ptr::null_mut());
        // SAFETY: all are the planner's own.
        Self(
            unsafe { pg_sys::create_group_result_path(planner.0, rel.0, target, no_condition) }
                .cast(),
        )
    }

    /// The same rows, with these expressions as their columns.
    pub fn project(self, planner: Planner, exprs: &[Expr]) -> Self {
        let (rel, target) = (self.info().parent, target(planner, exprs));
        // SAFETY: all are the planner's own.
        Self(unsafe { pg_sys::create_projection_path(planner.0, rel, self.0, target) }.cast())
    }

    pub fn rel(self) -> Rel {
        Rel(self.info().parent)
    }

    pub fn outputs(self) -> Vec<Expr> {
        // SAFETY: every path has a target, which lists expressions.
        unsafe { Expr::all((*self.info().pathtarget).exprs) }
    }

    /// The relations for each of whose rows it is run again.
    pub fn outer_relids(self) -> Relids {
        // SAFETY: the parameters are null or have a set.
        unsafe { self.info().param_info.as_ref().map(|info| members(info.ppi_req_outer)) }
            .unwrap_or_default()
    }

    pub fn cost(self) -> f64 {
        self.info().total_cost
    }

    /// Has the planner take it, if it is new, as one way to produce its relation.
    pub fn offer(self) {
        // SAFETY: a path has its relation.
        unsafe { pg_sys::add_path(self.info().parent, self.0) }
    }

    /// Adds a cost, and has it lose to any other path whatever the planner's settings.
    pub fn price_out(self, cost: f64) -> Self {
        self.add_cost(cost);
        // SAFETY: the rank is only compared.
        versions::rank_last(unsafe { &mut *self.0 });
        self
    }

    pub fn add_cost(self, cost: f64) {
        // SAFETY: costs are only compared.
        let path = unsafe { &mut *self.0 };
        path.startup_cost += cost;
        path.total_cost += cost;
    }

    pub fn is_foreign_scan(self) -> bool {
        self.info().type_ == NodeTag::T_ForeignPath
    }

    /// Whether it is the scan of [`Join::add_reversed`].
    pub fn is_reversed_scan(self) -> bool {
        // SAFETY: the tag says that it is a foreign path.
        self.is_foreign_scan()
            && !unsafe { (*self.0.cast::<pg_sys::ForeignPath>()).fdw_private }.is_null()
    }

    fn is_batch(self) -> bool {
        // SAFETY: the tag says that it is a custom path.
        self.info().type_ == NodeTag::T_CustomPath
            && ptr::eq(unsafe { (*self.0.cast::<pg_sys::CustomPath>()).methods }, &BATCH_PATH.0)
    }

    pub fn nested_loop(self) -> Option<NestedLoop> {
        (self.info().type_ == NodeTag::T_NestPath).then(|| NestedLoop(self.0.cast()))
    }

    /// It and all paths below it, at this query level.
    pub fn tree(self) -> Vec<Self> {
        let (mut all, mut next) = (vec![self], 0);
        while let Some(path) = all.get(next) {
            all.extend(path.children());
            next += 1;
        }
        all
    }

    fn children(self) -> Vec<Self> {
        macro_rules! field {
            ($path:ident . $field:ident) => {
                (*self.0.cast::<pg_sys::$path>()).$field
            };
        }
        // SAFETY: each path is cast to the type that its tag names, or to one it starts with.
        let only = unsafe {
            match self.info().type_ {
                NodeTag::T_NestPath | NodeTag::T_MergePath | NodeTag::T_HashPath => {
                    let sides = [field!(JoinPath.outerjoinpath), field!(JoinPath.innerjoinpath)];
                    return sides.map(Self).into();
                }
                NodeTag::T_AppendPath => return Self::all(field!(AppendPath.subpaths)),
                NodeTag::T_MergeAppendPath => return Self::all(field!(MergeAppendPath.subpaths)),
                NodeTag::T_CustomPath => return Self::all(field!(CustomPath.custom_paths)),
                NodeTag::T_AggPath => field!(AggPath.subpath),
                NodeTag::T_GroupPath => field!(GroupPath.subpath),
                NodeTag::T_GroupingSetsPath => field!(GroupingSetsPath.subpath),
                NodeTag::T_LimitPath => field!(LimitPath.subpath),
                NodeTag::T_LockRowsPath => field!(LockRowsPath.subpath),
                NodeTag::T_MaterialPath => field!(MaterialPath.subpath),
                NodeTag::T_MemoizePath => field!(MemoizePath.subpath),
                NodeTag::T_ModifyTablePath => field!(ModifyTablePath.subpath),
                NodeTag::T_ProjectSetPath => field!(ProjectSetPath.subpath),
                NodeTag::T_ProjectionPath => field!(ProjectionPath.subpath),
                NodeTag::T_SortPath | NodeTag::T_IncrementalSortPath => field!(SortPath.subpath),
                NodeTag::T_UniquePath => field!(UniquePath.subpath),
                NodeTag::T_UpperUniquePath => field!(UpperUniquePath.subpath),
                NodeTag::T_WindowAggPath => field!(WindowAggPath.subpath),
                _ => return Vec::new(),
            }
        };
        vec![Self(only)]
    }

    /// The same rows, whose columns the nodes above know as those of `target`.
    ///
    /// An `Append` takes its child's columns by position, and leaves the finished plan if it
    /// has only one.
    fn known_as(self, target: *mut pg_sys::PathTarget) -> Self {
        let path = pg_sys::Path {
            type_: NodeTag::T_AppendPath,
            pathtype: NodeTag::T_Append,
            pathtarget: target,
            pathkeys: ptr::null_mut(),
            ..*self.info()
        };
        let subpaths = list_of([self.0]);
        let append =
            pg_sys::AppendPath { path, subpaths, first_partial_path: 1, limit_tuples: -1.0 };
        Self(allocate(append).cast())
    }

    /// A custom path over this one, with its estimates and its order.
    fn under(
        self,
        methods: &'static Methods<pg_sys::CustomPathMethods>,
        data: *mut pg_sys::List,
    ) -> *mut pg_sys::Path {
        let path = pg_sys::Path {
            type_: NodeTag::T_CustomPath,
            pathtype: NodeTag::T_CustomScan,
            parallel_aware: false,
            parallel_safe: false,
            parallel_workers: 0,
            ..*self.info()
        };
        let custom = pg_sys::CustomPath {
            path,
            custom_paths: list_of([self.0]),
            custom_private: data,
            methods: &methods.0,
            ..Default::default()
        };
        allocate(custom).cast()
    }
}

impl NestedLoop {
    pub fn outer(self) -> Path {
        // SAFETY: a join has both sides.
        Path(unsafe { (*self.0).outerjoinpath })
    }

    pub fn inner(self) -> Path {
        // SAFETY: a join has both sides.
        Path(unsafe { (*self.0).innerjoinpath })
    }

    pub fn has_batch(self) -> bool {
        let outer = self.outer();
        let is_append = outer.info().type_ == NodeTag::T_AppendPath;
        outer.is_batch() || is_append && outer.children().into_iter().any(Path::is_batch)
    }

    /// Puts a batch node over the outer side. It stores `columns`, which must start with that
    /// side's own, and offers itself in each of the `slots`.
    pub fn batch_outer(self, planner: Planner, columns: &[Expr], slots: &[u32]) {
        let slots: Vec<u8> = slots.iter().flat_map(|slot| slot.to_le_bytes()).collect();
        let outer = self.outer();
        let batch = outer.project(planner, columns).under(&BATCH_PATH, private(&slots));
        let outputs: Vec<_> =
            outer.outputs().into_iter().map(|expr| planner.without_row_identities(expr)).collect();
        // SAFETY: the new path gives the same rows in the same order as the one it replaces.
        unsafe {
            (*batch).pathtarget = target(planner, &outputs);
            (*self.0).outerjoinpath = match outputs == outer.outputs() {
                true => batch,
                false => Path(batch).known_as(outer.info().pathtarget).0,
            };
        }
    }
}

fn target(planner: Planner, exprs: &[Expr]) -> *mut pg_sys::PathTarget {
    // SAFETY: fills a new target with expressions.
    unsafe {
        let target = pg_sys::create_empty_pathtarget();
        (*target).exprs = Expr::list(exprs);
        pg_sys::set_pathtarget_cost_width(planner.0, target)
    }
}
