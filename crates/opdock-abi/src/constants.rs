//! Type indices, flags and symbol names.

use crate::TVMFFIVersion;

/// The newest version of the ABI that these definitions describe.
pub const ABI_VERSION: TVMFFIVersion = TVMFFIVersion { major: 0, minor: 1, patch: 16 };

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        /// Every numeric constant by name, for comparing with a C header.
        pub const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),*];
    };
}

constants! {
    kTVMFFIAny: i32 = -1;
    kTVMFFINone: i32 = 0;
    kTVMFFIInt: i32 = 1;
    kTVMFFIBool: i32 = 2;
    kTVMFFIFloat: i32 = 3;
    kTVMFFIOpaquePtr: i32 = 4;
    kTVMFFIDataType: i32 = 5;
    kTVMFFIDevice: i32 = 6;
    kTVMFFIDLTensorPtr: i32 = 7;
    kTVMFFIRawStr: i32 = 8;
    kTVMFFIByteArrayPtr: i32 = 9;
    kTVMFFIObjectRValueRef: i32 = 10;
    kTVMFFISmallStr: i32 = 11;
    kTVMFFISmallBytes: i32 = 12;
    kTVMFFIUnchanged: i32 = 13;
    kTVMFFIStaticObjectBegin: i32 = 64;
    kTVMFFIObject: i32 = 64;
    kTVMFFIStr: i32 = 65;
    kTVMFFIBytes: i32 = 66;
    kTVMFFIError: i32 = 67;
    kTVMFFIFunction: i32 = 68;
    kTVMFFIShape: i32 = 69;
    kTVMFFITensor: i32 = 70;
    kTVMFFIArray: i32 = 71;
    kTVMFFIMap: i32 = 72;
    kTVMFFIModule: i32 = 73;
    kTVMFFIOpaquePyObject: i32 = 74;
    kTVMFFIList: i32 = 75;
    kTVMFFIDict: i32 = 76;
    kTVMFFIVisitInterrupt: i32 = 77;
    kTVMFFIBigInt: i32 = 78;
    kTVMFFIDynObjectBegin: i32 = 128;

    kTVMFFIObjectDeleterFlagBitMaskStrong: i32 = 1;
    kTVMFFIObjectDeleterFlagBitMaskWeak: i32 = 2;
    kTVMFFIObjectDeleterFlagBitMaskBoth: i32 = 3;

    kTVMFFIBacktraceUpdateModeReplace: i32 = 0;
    kTVMFFIBacktraceUpdateModeAppend: i32 = 1;

    kTVMFFIFieldFlagBitMaskWritable: i64 = 1 << 0;
    kTVMFFIFieldFlagBitMaskHasDefault: i64 = 1 << 1;
    kTVMFFIFieldFlagBitMaskIsStaticMethod: i64 = 1 << 2;
    kTVMFFIFieldFlagBitMaskSEqHashIgnore: i64 = 1 << 3;
    kTVMFFIFieldFlagBitMaskSEqHashDefPattern: i64 = 1 << 4;
    kTVMFFIFieldFlagBitMaskDefaultFromFactory: i64 = 1 << 5;
    kTVMFFIFieldFlagBitMaskReprOff: i64 = 1 << 6;
    kTVMFFIFieldFlagBitMaskCompareOff: i64 = 1 << 7;
    kTVMFFIFieldFlagBitMaskHashOff: i64 = 1 << 8;
    kTVMFFIFieldFlagBitMaskInitOff: i64 = 1 << 9;
    kTVMFFIFieldFlagBitMaskKwOnly: i64 = 1 << 10;
    kTVMFFIFieldFlagBitSetterIsFunctionObj: i64 = 1 << 11;
    kTVMFFIFieldFlagBitMaskSEqHashDefSimple: i64 = 1 << 12;

    kTVMFFISEqHashKindUnsupported: i32 = 0;
    kTVMFFISEqHashKindTreeNode: i32 = 1;
    kTVMFFISEqHashKindFreeVar: i32 = 2;
    kTVMFFISEqHashKindDAGNode: i32 = 3;
    kTVMFFISEqHashKindConstTreeNode: i32 = 4;
    kTVMFFISEqHashKindUniqueInstance: i32 = 5;

    DLPACK_FLAG_BITMASK_READ_ONLY: u64 = 1;
    DLPACK_FLAG_BITMASK_IS_COPIED: u64 = 2;
    DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED: u64 = 4;
}

/// The key of each type whose index is fixed by the ABI.
pub const STATIC_TYPE_KEYS: &[(i32, &str)] = &[
    (kTVMFFINone, "None"),
    (kTVMFFIInt, "int"),
    (kTVMFFIBool, "bool"),
    (kTVMFFIFloat, "float"),
    (kTVMFFIOpaquePtr, "void*"),
    (kTVMFFIDataType, "DataType"),
    (kTVMFFIDevice, "Device"),
    (kTVMFFIDLTensorPtr, "DLTensor*"),
    (kTVMFFIRawStr, "const char*"),
    (kTVMFFIByteArrayPtr, "TVMFFIByteArray*"),
    (kTVMFFIObjectRValueRef, "ObjectRValueRef"),
    (kTVMFFISmallStr, "ffi.SmallStr"),
    (kTVMFFISmallBytes, "ffi.SmallBytes"),
    (kTVMFFIUnchanged, "ffi.Unchanged"),
    (kTVMFFIObject, "ffi.Object"),
    (kTVMFFIStr, "ffi.String"),
    (kTVMFFIBytes, "ffi.Bytes"),
    (kTVMFFIError, "ffi.Error"),
    (kTVMFFIFunction, "ffi.Function"),
    (kTVMFFIShape, "ffi.Shape"),
    (kTVMFFITensor, "ffi.Tensor"),
    (kTVMFFIArray, "ffi.Array"),
    (kTVMFFIMap, "ffi.Map"),
    (kTVMFFIModule, "ffi.Module"),
    (kTVMFFIOpaquePyObject, "ffi.OpaquePyObject"),
    (kTVMFFIList, "ffi.List"),
    (kTVMFFIDict, "ffi.Dict"),
    (kTVMFFIVisitInterrupt, "ffi.VisitInterrupt"),
    (kTVMFFIBigInt, "ffi.BigInt"),
];

/// Names of the symbols through which a library speaks to the runtime.
pub mod symbol {
    /// Prefix of an exported function.
    pub const FUNCTION: &str = "__tvm_ffi_";
    /// Prefix of the function that returns an export's metadata.
    pub const METADATA: &str = "__tvm_ffi__metadata_";
    /// Prefix of the function that returns an export's documentation.
    pub const DOC: &str = "__tvm_ffi__doc_";
    /// The slot that receives the library's own module.
    pub const LIBRARY_CTX: &str = "__tvm_ffi__library_ctx";
    /// The embedded module tree.
    pub const LIBRARY_BIN: &str = "__tvm_ffi__library_bin";
}

/// How far a dense map's chain jumps for each 7-bit code. Code 0 ends the chain.
pub const MAP_JUMPS: [u64; 126] = {
    const FAR_ROOTS: [u64; 43] = [
        130, 195, 292, 438, 657, 986, 1478, 2217, 3326, 4988, 7482, 11223, 16835, 25252, 37877,
        56816, 85223, 127835, 191752, 287627, 431440, 647160, 970740, 1456110, 2184165, 3276247,
        4914370, 7371555, 11057333, 16585999, 24878998, 37318497, 55977745, 83966618, 125949926,
        188924889, 283387334, 425081001, 637621501, 956432251, 1434648376, 2151972564, 3227958845,
    ];
    let mut jumps = [0; 126];
    let mut code = 0;
    while code < jumps.len() {
        // The first 16 are linear. The others are triangular numbers.
        let root = if code < 83 { (code as u64).saturating_sub(10) } else { FAR_ROOTS[code - 83] };
        jumps[code] = if code < 16 { code as u64 } else { root * (root + 1) / 2 };
        code += 1;
    }
    jumps
};
