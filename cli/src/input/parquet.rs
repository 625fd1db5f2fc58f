//! A Parquet file as rows of text, with a few pages of each column in memory.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use parquet::basic::{Compression, ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{AsBytes, DataType};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, Length, RowGroupReader};
use parquet::file::serialized_reader::SerializedFileReader;
use parquet::record::Field;
use parquet::record::reader::{ReaderIter, TreeBuilder};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use pgpsi_core::Result;

use super::bytes::Bytes;
use super::limits::{self, Limit};
use super::{Name, Visit, invalid};
use crate::column_type::{ColumnType, Stored};
use crate::record::{Kind, Record};

/// Values keep their pages in memory, so few are read ahead.
const BATCH_ROWS: usize = 32;

pub struct Parquet {
    file: SerializedFileReader<Shared>,
    pub size: u64,
    /// The columns' names, as if in row 0.
    header: Record,
    columns: Vec<Column>,
    /// If not all columns are needed, those that are. The others read as NULL.
    pub needed: Option<Vec<usize>>,
}

enum Column {
    /// One value a row, in the file's column of this number.
    Flat(usize, ColumnType),
    /// A list, a map or a struct, which becomes JSON.
    Nested(TypePtr),
}

/// Appends a column's next value to a row.
type Next = Box<dyn FnMut(&mut Record) -> Result<(), ParquetError>>;

impl Parquet {
    pub(super) fn open(mut bytes: Bytes, name: &Name) -> Result<Self> {
        let size = bytes.seek(SeekFrom::End(0)).map_err(|cause| name.unreadable(cause))?;
        let shared = Shared { bytes: Arc::new(Mutex::new(bytes)), size, offset: 0 };
        let file = SerializedFileReader::new(shared).map_err(|cause| name.unreadable(cause))?;
        let (schema, groups) =
            (file.metadata().file_metadata().schema_descr(), file.metadata().row_groups());
        Limit::Nesting.check(nesting(schema.root_schema()), name)?;
        Limit::Columns.check(schema.num_columns() as u64, name)?;
        let rows =
            groups.iter().fold(0, |rows, group| (group.num_rows() as u64).saturating_add(rows));
        Limit::ParquetRows.check(rows, name)?;
        let mut chunks = groups.iter().flat_map(|group| group.columns());
        if chunks.any(|c| matches!(c.compression(), Compression::BROTLI(_) | Compression::LZO)) {
            return Err(invalid(format!(
                "cannot read {name}: it is compressed with Brotli or LZO"
            ))
            .with_hint("Save it with Snappy, zstd, gzip or LZ4."));
        }
        let fields = schema.root_schema().get_fields();
        let mut columns: Vec<_> = fields.iter().cloned().map(Column::Nested).collect();
        for (number, leaf) in schema.columns().iter().enumerate() {
            if leaf.path().parts().len() == 1
                && leaf.max_rep_level() == 0
                && let Some(column_type) = column_type(leaf.self_type())
            {
                columns[schema.get_column_root_idx(number)] = Column::Flat(number, column_type);
            }
        }
        let header = Record::of(Kind::Quoted, fields.iter().map(|field| field.name()));
        Ok(Self { file, size, header, columns, needed: None })
    }

    pub fn column_type(&self, position: usize) -> ColumnType {
        match self.columns.get(position) {
            Some(Column::Flat(_, column_type)) => *column_type,
            _ => ColumnType::Text,
        }
    }

    pub(super) fn scan(&mut self, name: &Name, visit: Visit) -> Result<()> {
        if !visit(&self.header)? {
            return Ok(());
        }
        let mut record = Record::default();
        for number in 0..self.file.num_row_groups() {
            let group = self.file.get_row_group(number).map_err(|cause| name.unreadable(cause))?;
            let mut columns = self.readers(&*group).map_err(|cause| name.unreadable(cause))?;
            for _ in 0..group.metadata().num_rows() {
                record.clear();
                record.line += 1;
                for next in &mut columns {
                    next(&mut record).map_err(|cause| {
                        let column = self.header.field(record.width()).text;
                        let place = format!("It is in row {}, column {column:?}.", record.line);
                        name.unreadable(cause).with_detail(place)
                    })?;
                    limits::check_growth(&record, name)?;
                }
                if !visit(&record)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// One for each column, up to the last that is needed.
    fn readers(&self, group: &dyn RowGroupReader) -> Result<Vec<Next>, ParquetError> {
        let is_needed = |at: &usize| self.needed.as_ref().is_none_or(|needed| needed.contains(at));
        let width = (0..self.columns.len()).rfind(is_needed).map_or(0, |last| last + 1);
        let reader = |(position, column): (usize, &Column)| match column {
            _ if !is_needed(&position) => Ok(Box::new(|record: &mut Record| {
                record.push("", Kind::Null);
                Ok(())
            }) as Next),
            Column::Flat(number, column_type) => flat(group, *number, *column_type),
            Column::Nested(field) => nested(group, field),
        };
        self.columns[..width].iter().enumerate().map(reader).collect()
    }
}

/// How many groups lie within each other inside this one.
fn nesting(group: &Type) -> u64 {
    let groups = group.get_fields().iter().filter(|field| field.is_group());
    groups.map(|inner| 1 + nesting(inner)).max().unwrap_or(0)
}

/// `None` leaves the column to the library's slower reader of rows.
fn column_type(leaf: &Type) -> Option<ColumnType> {
    use {ColumnType as C, ConvertedType::*};
    let (info, physical) = (leaf.get_basic_info(), leaf.get_physical_type());
    let integer = |bits, is_signed| C::Integer { bits, is_signed };
    Some(match (info.logical_type_ref(), info.converted_type(), physical) {
        (Some(LogicalType::Float16), ..) => return None,
        (Some(LogicalType::Uuid), ..) => C::Uuid,
        (Some(LogicalType::Time(time)), ..) => C::Time(time.unit),
        (Some(LogicalType::Timestamp(time)), ..) => {
            C::Timestamp { unit: time.unit, is_utc: time.is_adjusted_to_u_t_c }
        }
        (_, TIME_MILLIS, _) => C::Time(TimeUnit::MILLIS),
        (_, TIME_MICROS, _) => C::Time(TimeUnit::MICROS),
        (_, TIMESTAMP_MILLIS, _) => C::Timestamp { unit: TimeUnit::MILLIS, is_utc: true },
        (_, TIMESTAMP_MICROS, _) => C::Timestamp { unit: TimeUnit::MICROS, is_utc: true },
        (_, DATE, _) => C::Date,
        (_, DECIMAL, _) => C::Decimal { precision: leaf.get_precision(), scale: leaf.get_scale() },
        (_, UTF8 | ENUM | JSON, _) => C::Text,
        (_, INT_8, _) => integer(8, true),
        (_, INT_16, _) => integer(16, true),
        (_, UINT_8, _) => integer(8, false),
        (_, UINT_16, _) => integer(16, false),
        (_, UINT_32, _) => integer(32, false),
        (_, UINT_64, _) => integer(64, false),
        (.., Physical::INT32) => integer(32, true),
        (.., Physical::INT64) => C::BIGINT,
        (.., Physical::INT96) => C::TIMESTAMP,
        (.., Physical::BOOLEAN) => C::Boolean,
        (.., Physical::FLOAT) => C::Float,
        (.., Physical::DOUBLE) => C::Double,
        (.., Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => C::Bytes,
    })
}

fn flat(group: &dyn RowGroupReader, number: usize, of: ColumnType) -> Result<Next, ParquetError> {
    use ColumnReader::*;
    Ok(match group.get_column_reader(number)? {
        BoolColumnReader(reader) => values(reader, of, |truth| Stored::Truth(*truth)),
        Int32ColumnReader(reader) => values(reader, of, |number| Stored::Whole((*number).into())),
        Int64ColumnReader(reader) => values(reader, of, |number| Stored::Whole(*number)),
        Int96ColumnReader(reader) => values(reader, of, |time| Stored::Whole(time.to_micros())),
        FloatColumnReader(reader) => values(reader, of, |number| Stored::Float(*number)),
        DoubleColumnReader(reader) => values(reader, of, |number| Stored::Double(*number)),
        ByteArrayColumnReader(reader) => values(reader, of, |v| Stored::Bytes(v.as_bytes().into())),
        FixedLenByteArrayColumnReader(reader) => {
            values(reader, of, |v| Stored::Bytes(v.as_bytes().into()))
        }
    })
}

fn values<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    column_type: ColumnType,
    stored: impl Fn(&T::T) -> Stored<'_> + 'static,
) -> Next {
    // A NULL has level 0 and no value. A column that takes no NULL has no levels.
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    let (mut rows, mut used) = (0..0, 0);
    Box::new(move |record| {
        if rows.is_empty() {
            levels.clear();
            values.clear();
            let (read, ..) =
                reader.read_records(BATCH_ROWS, Some(&mut levels), None, &mut values)?;
            (rows, used) = (0..read, 0);
        }
        let row = rows.next().ok_or_else(|| damaged("a column ends early"))?;
        if levels.get(row) == Some(&0) {
            record.push("", Kind::Null);
            return Ok(());
        }
        used += 1;
        let printed =
            values.get(used - 1).and_then(|value| column_type.print(stored(value), record));
        printed.ok_or_else(|| damaged("a value is not of its column's type, or is out of range"))
    })
}

fn nested(group: &dyn RowGroupReader, field: &TypePtr) -> Result<Next, ParquetError> {
    // The library's own words may quote the value.
    let unreadable = || damaged("a nested value cannot be read");
    let alone = Type::group_type_builder("row").with_fields(vec![field.clone()]).build()?;
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(alone)));
    let mut rows: ReaderIter =
        TreeBuilder::new().with_batch_size(BATCH_ROWS).as_iter(schema, group)?;
    Ok(Box::new(move |record| {
        let row = rows.next().and_then(Result::ok).ok_or_else(unreadable)?;
        match row.get_column_iter().next() {
            None | Some((_, Field::Null)) => record.push("", Kind::Null),
            Some((_, value)) => record.push_shown(&value.to_json_value(), Kind::Json),
        }
        Ok(())
    }))
}

fn damaged(cause: &str) -> ParquetError {
    ParquetError::General(cause.into())
}

/// The file's bytes, which the columns read each at their own offset.
#[derive(Clone)]
struct Shared {
    bytes: Arc<Mutex<Bytes>>,
    size: u64,
    offset: u64,
}

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut bytes = self.bytes.lock().unwrap_or_else(PoisonError::into_inner);
        bytes.seek(SeekFrom::Start(self.offset))?;
        bytes.read(buffer).inspect(|read| self.offset += *read as u64)
    }
}

impl Length for Shared {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Shared {
    type T = BufReader<Self>;

    fn get_read(&self, offset: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(512, Self { offset, ..self.clone() }))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> Result<bytes::Bytes, ParquetError> {
        if length as u64 > self.size.saturating_sub(offset) {
            return Err(damaged("it is cut off"));
        }
        let mut bytes = vec![0; length];
        Self { offset, ..self.clone() }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
